// Where the points of a bucket are read from: the bases, or the level that a round wrote.
#pragma once

#include "ec/curve.cuh"
#include "msm/bases.cuh"
#include "msm/schedule.cuh"

// Shared memory with one field element for each thread of a block.
template <class F> using Operand = uint4[CURVE_THREADS][OWN_PARTS<F>];

// Affine points, interleaved by 32 threads so that a warp's accesses are contiguous.
template <class F> struct Level {
    static constexpr u32 STEP = 32; // between a coordinate's parts
    uint4* parts;

    DEVICE Level(const uint4* level) : parts(const_cast<uint4*>(level)) {}

    DEVICE uint4* at(u32 index, u32 coordinate) const {
        const u32 slot = index * ITEM_THREADS<F> + thread_in_item<F>();
        return parts + (size_t(slot / 32) * 2 + coordinate) * (32 * OWN_PARTS<F>)+slot % 32;
    }
    static DEVICE bool is_negated(u32) { return false; }

    DEVICE void write(u32 index, u32 coordinate, const F& value) const {
        store_parts(at(index, coordinate), STEP, value);
    }

    // Starts copying a point's first `count` coordinates to this thread's places in `to`.
    DEVICE void request(Operand<F>* to, u32 index, u32 count) const {
#pragma unroll
        for (u32 i = 0; i < count * OWN_PARTS<F>; i++)
            copy_part_async<true>(to[i / OWN_PARTS<F>][threadIdx.x] + i % OWN_PARTS<F>,
                                  at(index, 0) + i * STEP);
    }

    // A round's pair as it is stored, and then as two operands.
    static DEVICE uint2 read_pair(const u32* pairs, u32 slot) { return uint2{pairs[slot], 0}; }
    static DEVICE uint2 operands(uint2 pair) {
        return uint2{pair.x & ~ALONE, pair.x & ALONE ? NO_ENTRY : pair.x + 1};
    }
};

// The bases, named by entries.
template <class F> struct SignedBases {
    static constexpr u32 STEP = 1;
    Bases bases;

    DEVICE const uint4* at(u32 entry, u32 coordinate) const {
        const uint4* x = bases.x(entry & ~NEGATED, PARTS<F>) + thread_in_item<F>() * OWN_PARTS<F>;
        return coordinate ? Bases::y(x, PARTS<F>) : x;
    }
    static DEVICE bool is_negated(u32 entry) { return entry & NEGATED; }

    // As Level::request, but every thread of the warp must call it together. Neighbouring threads
    // copy neighbouring parts of one base, so that one instruction touches a third as many cache
    // lines.
    DEVICE void request(Operand<F>* to, u32 entry, u32 count) const {
        const uint4* own = at(entry, 0);
#pragma unroll
        for (u32 i = 0; i < OWN_PARTS<F>; i++) {
#if __CUDA_ARCH__ >= 800
            const u32 place = 32 * i + threadIdx.x % 32, part = place % OWN_PARTS<F>;
            const u32 owner = threadIdx.x / 32 * 32 + place / OWN_PARTS<F>;
            const auto* from = reinterpret_cast<const uint4*>(__shfl_sync(~0u, u64(own), owner));
#else
            const u32 part = i, owner = threadIdx.x;
            const uint4* from = own;
#endif
#pragma unroll
            for (u32 j = 0; j < count; j++)
                copy_part_async<false>(to[j][owner] + part,
                                       (j ? Bases::y(from, PARTS<F>) : from) + part);
        }
    }

    static DEVICE uint2 read_pair(const u32* entries, u32 slot) {
        return reinterpret_cast<const uint2*>(entries)[slot];
    }
    static DEVICE uint2 operands(uint2 pair) { return pair; }
};

template <class F, class Source> DEVICE Affine<F> read_point(const Source& source, u32 index) {
    const F y = load_parts<F>(source.at(index, 1), Source::STEP);
    return {load_parts<F>(source.at(index, 0), Source::STEP),
            signed_y(y, source.is_negated(index))};
}
