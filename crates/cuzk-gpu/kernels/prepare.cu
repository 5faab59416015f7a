// The kernels that prepare a key.
#include "ntt/points.cuh"
