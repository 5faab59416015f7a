// The kernels that prepare a key, once for each kind of factor.
#include "ntt/points.cuh"

#define VARIANT(variant, T) \
    KERNEL(scale_points_##variant, CURVE_THREADS, 3, ScaleArgs) { \
        T::set_up(); \
        scale_points<T>(args); \
    } \
    KERNEL(transform_level_##variant, CURVE_THREADS, 3, LevelArgs) { \
        T::set_up(); \
        transform_level<T>(args); \
    }

VARIANT(integer, IntegerFactor<Fp>)
VARIANT(tensor, TensorFactor<Fp>)
