// The bases of an MSM, which lie in separate chunks of equal length.
#pragma once

#include "kernel.cuh"

constexpr u32 MAX_CHUNKS = 256;

struct Bases {
    const uint4* const* chunks;
    u32 chunk_bits;

    // For points of `parts` times 16 bytes.
    DEVICE const uint4* at(u32 index, u32 parts) const {
        const uint4* chunk = chunks[index >> chunk_bits];
        __builtin_assume(__isGlobal(chunk));
        return chunk + low_bits(index, chunk_bits) * parts;
    }
};
