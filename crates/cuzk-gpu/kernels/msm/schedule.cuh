// What the sort hands to the kernels that sum buckets.
//
// An *entry* names a base and its sign; a bucket's entries are consecutive. Each affine *round*
// adds neighbouring points within each bucket, and writes a *level* of half as many points. A
// *task* is what is then left of one bucket, for one thread to accumulate.
#pragma once

#include "kernel.cuh"

constexpr u32 MAX_ROUNDS = 6;

// In an entry.
constexpr u32 NEGATED = 1u << 31, NO_ENTRY = ~0u;
// In a pair, which is otherwise the place of its first point in the level before.
constexpr u32 ALONE = 1u << 31;

struct Task {
    u32 start, len, bucket;
};
