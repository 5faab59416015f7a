// As much of CUDA C++ as the kernels use, for a host compiler. Each module is compiled with this
// header in front and with its name in MODULE.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

struct alignas(8) uint2 {
    uint32_t x, y;
};

struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

struct Index {
    uint32_t x;
};

inline thread_local Index threadIdx, blockIdx, blockDim, gridDim;

// As much as any card has.
alignas(16) inline thread_local uint32_t dynamic_shared[57 << 10];

// A block's threads take turns on one host thread, and change only at a barrier.
void __syncthreads();
inline void __syncwarp() {}

inline uint32_t atomicAdd(uint32_t* to, uint32_t value) { return (*to += value) - value; }
inline uint32_t min(uint32_t a, uint32_t b) { return std::min(a, b); }
inline uint32_t max(uint32_t a, uint32_t b) { return std::max(a, b); }
inline uint32_t __popc(uint32_t x) { return __builtin_popcount(x); }
inline uint32_t __byte_perm(uint32_t x, uint32_t, uint32_t) { return __builtin_bswap32(x); }

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
    return (uint64_t(high) << 32 | low) >> shift % 32;
}

inline uint32_t __brev(uint32_t x) {
    uint32_t reversed = 0;
    for (int i = 0; i < 32; i++) reversed |= (x >> i & 1) << (31 - i);
    return reversed;
}

struct Kernel {
    uint32_t threads;
    const char *module, *name;
    void (*run)(const void* args);
};

bool register_kernel(const Kernel& kernel);

#define __builtin_assume(fact)
#define __constant__
#define __device__
#define __shared__ static thread_local
#define DEVICE inline
#define DEVICE_CALL inline
#define KERNEL(name, threads, blocks_per_sm, Args) \
    using name##_takes = Args; \
    static void name(const Args& args); \
    static const bool name##_is_registered = \
        register_kernel({threads, MODULE, #name, \
                         [](const void* args) { name(*static_cast<const Args*>(args)); }}); \
    static void name(const Args& args)
