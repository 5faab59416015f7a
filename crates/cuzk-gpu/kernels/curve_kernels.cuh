// The kernels of one group. The including file names its field as `Field`.
#include "buckets.cuh"
#include "generator.cuh"
#include "rounds.cuh"

using FirstRoundArgs = RoundArgs<Field, SignedBases<Field>>;
using LaterRoundArgs = RoundArgs<Field, Level<Field>>;

KERNEL(first_round, CURVE_THREADS, ROUND_BLOCKS, FirstRoundArgs) { add_pairs(args); }
KERNEL(later_round, CURVE_THREADS, ROUND_BLOCKS, LaterRoundArgs) { add_pairs(args); }
KERNEL(tasks, CURVE_THREADS, TASK_BLOCKS, TaskArgs<Field>) { sum_tasks(args); }
KERNEL(long_tasks, CURVE_THREADS, 2, TaskArgs<Field>) { sum_long_tasks(args); }
KERNEL(fold, CURVE_THREADS, TASK_BLOCKS, FoldArgs) { fold_buckets<Field>(args); }
KERNEL(emit, CURVE_THREADS, 1, EmitArgs) { emit_rows<Field>(args); }
KERNEL(decode, CURVE_THREADS, 1, DecodeArgs) { decode_points<Field>(args); }
KERNEL(multiples, CURVE_THREADS, 2, MultiplesArgs) { generator_multiples<Field>(args); }
