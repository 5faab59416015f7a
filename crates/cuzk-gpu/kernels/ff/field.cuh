// The three fields of BLS12-381, from sppark, and how their elements move to and from memory.
//
// On the device two neighbouring threads share an Fp2 element, one coefficient each, so G2 needs no
// more registers than G1. Code that is generic over the field therefore counts *items*: an item is
// one thread on Fp and two on Fp2. Both threads of an item must take the same branches.
#pragma once

#include "kernel.cuh"

#include <ff/bls12-381-fp2.hpp>

using Fr = bls12_381::fr_mont;
using Fp = bls12_381::fp_mont;
using Fp2 = bls12_381::fp2_t;

// The 16-byte parts of a whole element, and those of them that one thread holds.
template <class F> constexpr u32 PARTS = sizeof(typename F::mem_t) / 16;
template <class F> constexpr u32 OWN_PARTS = sizeof(F) / 16;
// The threads that share an element.
template <class F> constexpr u32 ITEM_THREADS = PARTS<F> / OWN_PARTS<F>;

template <class F> DEVICE u32 thread_in_item() { return threadIdx.x % ITEM_THREADS<F>; }
template <class F> DEVICE u32 item_index() { return thread_index() / ITEM_THREADS<F>; }

// Whether either thread of the item has `flag`. Every thread of the warp must call this together.
template <class F> DEVICE bool any_in_item(bool flag) {
#ifdef __CUDACC__
    if (ITEM_THREADS<F> == 2) return __shfl_xor_sync(~0u, int(flag), 1) | flag;
#endif
    return flag;
}

// This thread's 32-bit words of `x`, lowest first.
template <class F> DEVICE u32* words(F& x) { return reinterpret_cast<u32*>(&x); }
template <class F> DEVICE const u32* words(const F& x) { return reinterpret_cast<const u32*>(&x); }

// Reads this thread's parts, `step` apart.
template <class F> DEVICE F load_parts(const uint4* from, u32 step) {
    F x;
    u32* w = words(x);
#pragma unroll
    for (u32 i = 0; i < OWN_PARTS<F>; i++) {
        const uint4 part = from[i * step];
        w[4 * i] = part.x, w[4 * i + 1] = part.y, w[4 * i + 2] = part.z, w[4 * i + 3] = part.w;
    }
    return x;
}

template <class F> DEVICE void store_parts(uint4* to, u32 step, const F& x) {
    const u32* w = words(x);
#pragma unroll
    for (u32 i = 0; i < OWN_PARTS<F>; i++)
        to[i * step] = uint4{w[4 * i], w[4 * i + 1], w[4 * i + 2], w[4 * i + 3]};
}

// Element `index` of an array laid out as blst's.
template <class F> DEVICE F load(const uint4* array, size_t index) {
    return load_parts<F>(array + index * PARTS<F> + thread_in_item<F>() * OWN_PARTS<F>, 1);
}

template <class F> DEVICE void store(uint4* array, size_t index, const F& x) {
    store_parts(array + index * PARTS<F> + thread_in_item<F>() * OWN_PARTS<F>, 1, x);
}

template <class F> DEVICE F zero() {
    F x;
#pragma unroll
    for (u32 i = 0; i < 4 * OWN_PARTS<F>; i++) words(x)[i] = 0;
    return x;
}

template <class F> DEVICE F square(const F& x) { return x ^ 2; }
template <class F> DEVICE F twice(const F& x) { return x + x; }
template <class F> DEVICE F negate_if(F x, bool negate) { return x.cneg(negate); }

// Every thread of the warp must call this together. Costs about 40 products.
template <class F> DEVICE_CALL F invert(F x) {
    __syncwarp();
    return x.reciprocal();
}

// A field element among a kernel's arguments.
template <class F> struct alignas(8) Constant {
    u32 limbs[sizeof(F) / 4];

    DEVICE F get() const {
        F x;
#pragma unroll
        for (u32 i = 0; i < sizeof(F) / 4; i++) words(x)[i] = limbs[i];
        return x;
    }
};
