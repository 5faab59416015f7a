// The bases of an MSM, which lie in separate chunks of equal length.
#pragma once

#include "kernel.cuh"

constexpr u32 MAX_CHUNKS = 256;

// Memory is read in blocks of 64 bytes. If every second G1 point has its y first, each x lies
// within one block, and a sweep that needs no y reads a third less. Bases are *arranged* that way.
// This counts the coordinates before a point's x; its y is at that place xor 1.
DEVICE u32 x_place(u32 index, u32 parts) { return 2 * index + (parts == 3 ? index % 2 : 0); }

struct Bases {
    const uint4* const* chunks; // aligned to 64 bytes
    u32 chunk_bits;

    // For coordinates of `parts` times 16 bytes.
    DEVICE const uint4* x(u32 index, u32 parts) const {
        const uint4* chunk = chunks[index >> chunk_bits];
        __builtin_assume(__isGlobal(chunk));
        return chunk + x_place(low_bits(index, chunk_bits), parts) * parts;
    }

    // Only an x that comes second is not aligned to 32 bytes.
    static DEVICE const uint4* y(const uint4* x, u32 parts) {
        return parts == 3 && reinterpret_cast<size_t>(x) & 16 ? x - parts : x + parts;
    }
};
