// The kernels over G1.
#include "ff/field.cuh"

using Field = Fp;
constexpr u32 ROUND_BLOCKS = 3, TASK_BLOCKS = 3;

#include "curve_kernels.cuh"
