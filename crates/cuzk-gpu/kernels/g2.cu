// The kernels over G2.
#include "ff/field.cuh"

using Field = Fp2;
constexpr u32 ROUND_BLOCKS = 3, TASK_BLOCKS = 2;

#include "curve_kernels.cuh"
