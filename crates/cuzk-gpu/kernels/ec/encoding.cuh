// Points as key files hold them: x then y, each one big-endian number, with three flag bits on top.
#pragma once

#include "ec/curve.cuh"
#include "msm/bases.cuh"

constexpr u32 FLAG_BITS = 0xe0, FLAG_IDENTITY = 0x40; // in the first byte

// Where this thread's word `i` of a coordinate is, among the file's words of that point.
template <class F> DEVICE u32 file_word(u32 coordinate, u32 i) {
    return (coordinate + 1) * 4 * PARTS<F> - 1 - (thread_in_item<F>() * 4 * OWN_PARTS<F> + i);
}

DEVICE u32 swap_bytes(u32 word) { return __byte_perm(word, 0, 0x0123); }

struct DecodeArgs {
    uint4* points;
    u32 len;
    u32* damaged; // set if a point is not on the curve
};

// Converts points in place to Montgomery form, as `Bases` reads them.
template <class F> DEVICE void decode_points(const DecodeArgs& args) {
    const u32 index = item_index<F>();
    if (index >= args.len) return;
    const u32* file = reinterpret_cast<const u32*>(args.points + size_t(index) * 2 * PARTS<F>);
    const u32 flags = file[0] & FLAG_BITS;
    Affine<F> p;
    F b;
    const Fp four = twice(twice<Fp>(Fp::one()));
#pragma unroll
    for (u32 i = 0; i < 4 * OWN_PARTS<F>; i++) {
        words(p.x)[i] = flags ? 0 : swap_bytes(file[file_word<F>(0, i)]);
        words(p.y)[i] = flags ? 0 : swap_bytes(file[file_word<F>(1, i)]);
        words(b)[i] = words(four)[i % 12]; // 4 on G1, and 4 + 4i on G2
    }
    p.x.to(), p.y.to();
    // The products make the two threads of an Fp2 element meet, so both have read before either
    // writes.
    const F excess = square(p.y) - square(p.x) * p.x - b;
    if (!excess.is_zero() && flags != FLAG_IDENTITY) *args.damaged = 1;
    const u32 place = x_place(index, PARTS<F>);
    store(args.points, place, p.x), store(args.points, place ^ 1, p.y);
}

template <class F> DEVICE void encode_point(Affine<F> p, uint4* points, u32 index) {
    u32* file = reinterpret_cast<u32*>(points + size_t(index) * 2 * PARTS<F>);
    const u32 flags = p.is_identity() ? FLAG_IDENTITY : 0;
    p.x.from(), p.y.from();
#pragma unroll
    for (u32 i = 0; i < 4 * OWN_PARTS<F>; i++) {
        file[file_word<F>(0, i)] = swap_bytes(words(p.x)[i]) | (file_word<F>(0, i) ? 0 : flags);
        file[file_word<F>(1, i)] = swap_bytes(words(p.y)[i]);
    }
}
