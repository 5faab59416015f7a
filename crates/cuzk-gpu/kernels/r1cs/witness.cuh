// Packed witnesses, in which each value is the bit 0, the bit 1 or a *wide* field element.
#pragma once

#include "kernel.cuh"

constexpr u32 MAX_GROUP = 16;

// cuzk_pce::Bitmap.
struct Bitmap {
    const uint2* words;

    // Whether `position` is a member. If so, `rank` is the number of members below it.
    DEVICE bool find(u32 position, u32& rank) const {
        const uint2 word = words[position / 32];
        rank = word.y + __popc(low_bits(word.x, position % 32));
        return word.x >> position % 32 & 1;
    }
};

// cuzk_pce::Packed.
struct Packed {
    const u32* ones;
    Bitmap is_wide;
    const uint4* wide;

    DEVICE u32 is_one(u32 column) const { return ones[column / 32] >> column % 32 & 1; }
};

struct Group {
    u32 len;
    Packed witnesses[MAX_GROUP];
};
