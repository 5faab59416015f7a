// Number-theoretic transforms over G1 points, and their twiddle products, for preparing keys.
//
// Threads past the end of the work compute on the identity, because inversions need whole warps.
#pragma once

#include "ec/glv.cuh"

DEVICE Point to_affine(const Jacobian& p) {
    Point out;
    normalise(&p, &out, 1);
    return out;
}

// p + q and p − q.
DEVICE void butterfly(const Point& p, Jacobian q, Jacobian& sum, Jacobian& difference) {
    sum = Jacobian::sum(q, p);
    q.y = negate_if(q.y, true);
    difference = Jacobian::sum(q, p);
}

struct ScaleArgs {
    uint4* points;
    u32 len;
    const uint4* scalars;
    Constant<Fp> beta;
};

KERNEL(scale_points, 128, 3, ScaleArgs) {
    const u32 index = thread_index();
    const bool is_spare = index >= args.len;
    const Point p = is_spare ? Point::identity() : Point::read(args.points, index);
    const Fr scalar = is_spare ? zero<Fr>() : load<Fr>(args.scalars, index);
    const Point product = to_affine(multiply(p, scalar, args.beta.get(), false));
    if (!is_spare) product.write(args.points, index);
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

KERNEL(transform_level, 128, 3, LevelArgs) {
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

    Jacobian results[4];
    if (count == 2) {
        butterfly(read(0), Jacobian::of(read(1)), results[0], results[1]);
    } else {
        Jacobian odd[2];
#pragma unroll 1
        for (u32 i = 0; i < 2; i++) {
            const u32 exponent = is_spare ? 0 : (2 * i + 1) * k * (args.transform_len / args.size);
            // The first twiddle is 1. A whole warp skips the multiplication, or none of it does.
            odd[i] = (thread | 31) < groups
                         ? Jacobian::of(read(2 + i))
                         : multiply(read(2 + i), load<Fr>(args.twiddles, exponent), args.beta.get(),
                                    groups % 32 == 0);
        }
        butterfly(to_affine(odd[0]), odd[1], odd[0], odd[1]);
        odd[1] = times_fourth_root(to_affine(odd[1]), args.beta.get());
        odd[1].y = negate_if(odd[1].y, args.is_fourth_root_negated);
#pragma unroll 1
        for (u32 i = 0; i < 2; i++) butterfly(read(i), odd[i], results[i], results[2 + i]);
    }

    Point out[4];
    normalise(results, out, count);
    for (u32 i = 0; i < count && !is_spare; i++) out[i].write(args.points, first + i * quarter);
}
