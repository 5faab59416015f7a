// Lets a test multiply scalars of its own choice, at the edges of their bounds.
#pragma once

#include "ntt/scalars.cuh"

struct ScalarCheckArgs {
    // Four numbers for each thread: a and b below r, and any c and d. With w the block's power of
    // the 32nd root, they become a·c, w·d, w·(a + b) and a·(a − b)·(the lowest word of d) / 2^32.
    uint4* scalars;
};

KERNEL(check_scalars, 128, 1, ScalarCheckArgs) {
    const auto scalar = [&](u32 i) { return load<Fr>(args.scalars, 4 * thread_index() + i); };
    const Fr a = scalar(0), b = scalar(1), c = scalar(2), d = scalar(3);
    const Shifts& w = SMALL_ROOTS.of_power[blockIdx.x % SMALL_POWERS];
    const Fr results[] = {multiply(a, Unreduced{c}), multiply(w, Unreduced{d}),
                          multiply(w, add_unreduced(a, b)),
                          multiply_words<1>(multiply(a, subtract_unreduced(a, b)), words(d))};
    for (u32 i = 0; i < 4; i++) store(args.scalars, 4 * thread_index() + i, results[i]);
}
