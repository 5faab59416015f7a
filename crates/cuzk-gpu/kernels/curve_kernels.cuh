// The kernels of one group. The including file names its field as `Field`.
#include "ec/fixed_base.cuh"
#include "ff/factor_check.cuh"
#include "msm/affine_rounds.cuh"
#include "msm/buckets.cuh"

// These exist once for each kind of factor. `variant` ends their names.
#define VARIANT(variant, T) \
    KERNEL(first_affine_round_##variant, CURVE_THREADS, ROUND_BLOCKS, RoundArgs) { \
        T::set_up(); \
        add_pairs<Field, T>(args, SignedBases<Field>{args.bases}); \
    } \
    KERNEL(later_affine_round_##variant, CURVE_THREADS, ROUND_BLOCKS, RoundArgs) { \
        T::set_up(); \
        add_pairs<Field, T>(args, Level<Field>{args.previous}); \
    } \
    KERNEL(accumulate_##variant, CURVE_THREADS, TASK_BLOCKS, AccumulateArgs) { \
        T::set_up(); \
        sum_tasks<Field, T>(args); \
    } \
    KERNEL(reduce_buckets_##variant, CURVE_THREADS, TASK_BLOCKS, ReduceArgs) { \
        T::set_up(); \
        reduce_bit<Field, T>(args); \
    }

VARIANT(integer, IntegerFactor<Field>)
VARIANT(tensor, TensorFactor<Field>)

KERNEL(accumulate_long, CURVE_THREADS, 2, AccumulateArgs) { sum_long_tasks<Field>(args); }
KERNEL(export_sums, CURVE_THREADS, 1, ExportArgs) { export_windows<Field>(args); }
KERNEL(decode, CURVE_THREADS, 1, DecodeArgs) { decode_points<Field>(args); }
KERNEL(fixed_base, CURVE_THREADS, 2, FixedBaseArgs) { multiply_fixed_base<Field>(args); }
KERNEL(check_factors, CURVE_THREADS, 1, FactorArgs) { multiply_factors<Field>(args); }
