// The kernels that do no curve arithmetic.
#define NTT_BLOCKS 3
#include "ntt.cuh"
#include "sort.cuh"
#include "witness.cuh"
