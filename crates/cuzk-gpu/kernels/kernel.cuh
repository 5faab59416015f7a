// What every kernel shares: how it is declared, and how its arguments arrive.
//
// A kernel takes one struct. Its twin is in src/backend/cuda/kernels/interface.rs, and the build
// fails unless the two agree. The block size is stated here alone; Rust reads it from the driver.
#pragma once

#include <cstdint>

using u32 = uint32_t;
using u64 = uint64_t;

#ifdef __CUDACC__
#define DEVICE __device__ __forceinline__
#define DEVICE_CALL __device__ __noinline__
#define KERNEL(name, threads, blocks_per_sm, Args) \
    using name##_takes = Args; \
    extern "C" __global__ void __launch_bounds__(threads, blocks_per_sm) \
        name(const __grid_constant__ Args args)

extern __shared__ __align__(16) u32 dynamic_shared[];
#endif

DEVICE u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

DEVICE u32 low_bits(u32 value, u32 count) { return value & ((1u << count) - 1); }

DEVICE u32 reverse_bits(u32 value, u32 count) { return count ? __brev(value) >> (32 - count) : 0; }

// Whether any thread of the warp has `flag`. The emulator's threads do not see each other.
DEVICE bool any_in_warp(bool flag) {
#ifdef __CUDACC__
    return __any_sync(~0u, flag);
#else
    return flag;
#endif
}

// Whether any thread of the block may have `flag`. All must call this together.
DEVICE bool any_in_block(bool flag) {
#ifdef __CUDACC__
    return __syncthreads_or(flag);
#else
    return true;
#endif
}

// Starts a copy of 16 bytes from global to shared memory. With CACHED it goes through the
// first-level cache, which then has the other half of the sector. Before Ampere the copy is
// synchronous.
template <bool CACHED> DEVICE void copy_part_async(uint4* to, const uint4* from) {
#if __CUDA_ARCH__ >= 800
    const u32 address = __cvta_generic_to_shared(to);
    if (CACHED) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from)
                     : "memory");
    } else {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from)
                     : "memory");
    }
#else
    *to = *from;
#endif
}

// Waits for the copies of the whole warp.
DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncwarp();
}
