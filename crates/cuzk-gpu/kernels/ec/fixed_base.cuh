// Fixed-base scalar multiplication, for test keys. A table holds every digit's multiple for every
// window of the scalar, so a product is one addition for each window and no doubling.
#pragma once

#include "ec/encoding.cuh"

struct FixedBaseArgs {
    const uint4* table; // for each window, every digit times the window's weight
    u32 windows, window_bits;
    // Without scalars, `table` is of single bits, and the result is the table for `result_bits`.
    const uint4* scalars;
    u32 result_bits;
    u32 len;
    uint4* out;
};

template <class F> DEVICE void multiply_fixed_base(const FixedBaseArgs& args) {
    const u32 index = min(item_index<F>(), args.len - 1);
    u32 scalar[9] = {};
    u32 first_window = 0;
    if (args.scalars) {
        Fr s = load_parts<Fr>(args.scalars + size_t(index) * PARTS<Fr>, 1);
        s.from();
        for (u32 i = 0; i < 8; i++) scalar[i] = words(s)[i];
    } else {
        scalar[0] = low_bits(index, args.result_bits);
        first_window = (index >> args.result_bits) * args.result_bits;
    }

    Xyzz<F> sum = Xyzz<F>::identity();
#pragma unroll 1
    for (u32 window = 0; window < args.windows; window++) {
        const u32 start = window * args.window_bits;
        const u32 digit = low_bits(
            __funnelshift_r(scalar[start / 32], scalar[start / 32 + 1], start), args.window_bits);
        sum.add(Affine<F>::read(args.table, (first_window + window) << args.window_bits | digit));
    }

    const Affine<F> p = sum.to_affine();
    if (item_index<F>() >= args.len) return;
    if (args.scalars) {
        encode_point(p, args.out, index);
    } else {
        p.write(args.out, index);
    }
}
