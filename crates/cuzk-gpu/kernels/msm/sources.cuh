// Where the points of a bucket are read from: the bases, or the level that a round wrote.
#pragma once

#include "ec/curve.cuh"
#include "msm/bases.cuh"
#include "msm/schedule.cuh"

constexpr u32 CURVE_THREADS = 128;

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
        return bases.at(entry & ~NEGATED, 2 * PARTS<F>) + coordinate * PARTS<F> +
               thread_in_item<F>() * OWN_PARTS<F>;
    }
    static DEVICE bool is_negated(u32 entry) { return entry & NEGATED; }

    static DEVICE uint2 read_pair(const u32* entries, u32 slot) {
        return reinterpret_cast<const uint2*>(entries)[slot];
    }
    static DEVICE uint2 operands(uint2 pair) { return pair; }
};

template <class F, class Source> DEVICE Affine<F> read_point(const Source& source, u32 index) {
    const F y = load_parts<F>(source.at(index, 1), Source::STEP);
    return {load_parts<F>(source.at(index, 0), Source::STEP),
            negate_if(y, source.is_negated(index))};
}
