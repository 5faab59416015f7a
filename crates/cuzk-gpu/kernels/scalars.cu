// The kernels that do no curve arithmetic.
// CUB, which the sort includes, must come before sppark.
#include "msm/sort.cuh"

#include "msm/noise.cuh"
#include "msm/write_bases.cuh"
#include "ntt/scalar_check.cuh"
#include "ntt/scalars.cuh"
#include "r1cs/selection.cuh"
#include "r1cs/spmv.cuh"
