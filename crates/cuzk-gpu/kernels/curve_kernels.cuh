// The kernels of one group. The including file names its field as `Field`.
#include "ec/fixed_base.cuh"
#include "msm/affine_rounds.cuh"
#include "msm/buckets.cuh"

KERNEL(first_affine_round, CURVE_THREADS, ROUND_BLOCKS, RoundArgs) {
    add_pairs<Field>(args, SignedBases<Field>{args.bases});
}
KERNEL(later_affine_round, CURVE_THREADS, ROUND_BLOCKS, RoundArgs) {
    add_pairs<Field>(args, Level<Field>{args.previous});
}
KERNEL(accumulate, CURVE_THREADS, TASK_BLOCKS, AccumulateArgs) { sum_tasks<Field>(args); }
KERNEL(accumulate_long, CURVE_THREADS, 2, AccumulateArgs) { sum_long_tasks<Field>(args); }
KERNEL(reduce_buckets, CURVE_THREADS, TASK_BLOCKS, ReduceArgs) { reduce_bit<Field>(args); }
KERNEL(export_sums, CURVE_THREADS, 1, ExportArgs) { export_windows<Field>(args); }
KERNEL(decode, CURVE_THREADS, 1, DecodeArgs) { decode_points<Field>(args); }
KERNEL(fixed_base, CURVE_THREADS, 2, FixedBaseArgs) { multiply_fixed_base<Field>(args); }
