// The one call of CUB's that the kernels make.
#pragma once

namespace cub {

enum BlockScanAlgorithm { BLOCK_SCAN_WARP_SCANS };

template <class T, int THREADS, BlockScanAlgorithm> struct BlockScan {
    struct TempStorage {
        T sums[THREADS + 1];
    };
    TempStorage& storage;

    void ExclusiveSum(T value, T& before, T& total) {
        storage.sums[threadIdx.x + 1] = value;
        __syncthreads();
        if (threadIdx.x == 0) {
            storage.sums[0] = 0;
            for (int i = 0; i < THREADS; i++) storage.sums[i + 1] += storage.sums[i];
        }
        __syncthreads();
        before = storage.sums[threadIdx.x], total = storage.sums[THREADS];
    }
};

} // namespace cub
