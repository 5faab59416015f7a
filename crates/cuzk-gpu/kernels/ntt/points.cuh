// Number-theoretic transforms over G1 points, and their twiddle products, for preparing keys.
//
// Threads past the end of the work compute on the identity, because whole thread blocks must take
// part.
#pragma once

#include "ec/glv.cuh"

struct ScaleArgs {
    uint4* points;
    u32 len;
    const uint4* scalars;
    Constant<Fp> beta;
};

template <class T> DEVICE void scale_points(const ScaleArgs& args) {
    const u32 index = thread_index();
    const bool is_spare = index >= args.len;
    const Point p = is_spare ? Point::identity() : Point::read(args.points, index);
    const Fr scalar = is_spare ? zero<Fr>() : load<Fr>(args.scalars, index);
    const Jacobian product = multiply<T>(p, scalar, args.beta.get(), FIXED);
    Point out;
    normalise<T>(&product, &out, 1);
    if (!is_spare) out.write(args.points, index);
}

// One level of split-radix Cooley-Tukey transforms (decimation in time), on inputs in bit-reversed
// order. A block of `size` points holds the transforms of its even, its 4k + 1 and its 4k + 3
// inputs, and becomes the transform of all. Of all radices this one has the most twiddles that are
// fourth roots of unity, which are cheap here, and the fewest others.
struct LevelArgs {
    uint4* points;
    u32 transforms, transform_len, size;
    const u32* blocks; // where each starts in a transform
    u32 block_count;
    const uint4* twiddles; // for a whole transform
    Constant<Fp> beta;
    bool is_fourth_root_negated; // whether the transform's fourth root of unity is −z³
    u32 first_thread;            // a level takes several short launches; a multiple of 32
};

template <class T> DEVICE void transform_level(const LevelArgs& args) {
    const u32 thread = args.first_thread + thread_index();
    // Butterflies with one twiddle are neighbours.
    const u32 groups = args.transforms * args.block_count, group = thread % groups,
              k = thread / groups;
    const u32 quarter = max(args.size / 4, 1), count = min(args.size, 4);
    const u32 first =
        group % args.transforms * args.transform_len + args.blocks[group / args.transforms] + k;
    const bool is_spare = k >= quarter;
    const auto read = [&](u32 i) {
        return is_spare ? Point::identity() : Point::read(args.points, first + i * quarter);
    };

    Jacobian points[4];
#pragma unroll 1
    for (u32 i = 0; i < count; i++) {
        const Point p = read(i);
        const u32 exponent =
            is_spare || i < 2 ? 0 : (2 * i - 3) * k * (args.transform_len / args.size);
        points[i] = any_in_block(exponent != 0 && !p.is_identity())
                        ? multiply<T>(p, load<Fr>(args.twiddles, exponent), args.beta.get(),
                                      groups % 32 == 0 ? SLIDING : FIXED)
                        : Jacobian::of(p);
    }
    if (count == 4) {
        butterfly<T>(points[2], points[3]);
        points[3] = times_fourth_root<T>(points[3], args.beta.get());
        points[3].y = negate_if(points[3].y, args.is_fourth_root_negated);
    }
#pragma unroll 1
    for (u32 i = 0; i < count / 2; i++) butterfly<T>(points[i], points[count / 2 + i]);

    Point out[4];
    normalise<T>(points, out, count);
    for (u32 i = 0; i < count && !is_spare; i++) out[i].write(args.points, first + i * quarter);
}
