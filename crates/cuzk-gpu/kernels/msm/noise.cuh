// Inputs for the trial of the kernels' variants.
#pragma once

#include "kernel.cuh"

struct NoiseArgs {
    u32* words;
    u32 len;
};

// Fills an array with a hash of each word's place. Every twelfth word is short, so that the array
// also serves as elements of Fp. The curve formulas take as long on those as on real points.
KERNEL(fill_noise, 256, 1, NoiseArgs) {
    if (thread_index() >= args.len) return;
    u64 x = (thread_index() + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
    args.words[thread_index()] = u32(x >> (thread_index() % 12 == 11 ? 36 : 32));
}
