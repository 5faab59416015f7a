// The kernels that do no curve arithmetic.
// CUB, which the sort includes, must come before sppark.
#include "sort.cuh"

#include "ntt.cuh"
#include "witness.cuh"
