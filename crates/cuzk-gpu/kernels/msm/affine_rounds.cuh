// Rounds of batch-affine additions, which share inversions by Montgomery's trick. See schedule.cuh
// for the terms.
#pragma once

#include "msm/sources.cuh"

// Shared memory that a thread's next operands are copied to while it works on the present ones.
template <class F> struct Prefetch {
    enum Name { X1, X2, Y1, Y2, PRODUCT, NAMES };

    static DEVICE uint4* at(Name name) {
        __shared__ uint4 parts[NAMES * OWN_PARTS<F> * CURVE_THREADS];
        return parts + name * OWN_PARTS<F> * CURVE_THREADS + threadIdx.x;
    }

    template <class Source>
    static DEVICE void request(Name name, const Source& source, u32 index, u32 coordinate) {
        const uint4* from = source.at(index, coordinate);
#pragma unroll
        for (u32 i = 0; i < OWN_PARTS<F>; i++)
            copy_part_async(at(name) + i * CURVE_THREADS, from + i * Source::STEP);
    }

    static DEVICE F take(Name name) { return load_parts<F>(at(name), CURVE_THREADS); }
};

struct RoundArgs {
    Bases bases;           // the first round's operands
    const uint4* previous; // a later round's
    const u32* pairs;
    const u32* len;
    uint4* sums;
    u32 batch;
};

// A warp's part of a round. At each step its threads take consecutive slots.
template <class F, class Source> struct Round {
    using Next = Prefetch<F>;
    static constexpr u32 WIDTH = 32 / ITEM_THREADS<F>;
    const RoundArgs& args;
    const Source source;
    const Level<F> sums;
    const u32 len;

    DEVICE u32 slot(u32 step) const { return step * WIDTH + item_index<F>() % WIDTH; }

    // Steps outside the round read its last pair, and do nothing with it.
    DEVICE uint2 read_pair(u32 step) const {
        return Source::read_pair(args.pairs, min(slot(step), len - 1));
    }

    // Stores in each slot the product of the denominators before it, and returns that of all.
    DEVICE F multiply_denominators(u32 first, u32 end) const {
        const auto request = [&](uint2 pair) {
            if (pair.y != NO_ENTRY)
                Next::request(Next::X1, source, pair.x, 0),
                    Next::request(Next::X2, source, pair.y, 0);
        };
        F product = F::one();
        uint2 pair = Source::operands(read_pair(first)), next = read_pair(first + 1);
        request(pair);
#pragma unroll 1
        for (u32 step = first; step < end; step++) {
            wait_for_copies();
            const F x1 = Next::take(Next::X1), x2 = Next::take(Next::X2);
            F dx = x2 - x1;
            const bool is_sum =
                (slot(step) < len) & (pair.y != NO_ENTRY) & !x1.is_zero() & !x2.is_zero();
            if (is_sum && dx.is_zero())
                dx = read_point<F>(source, pair.x).y + read_point<F>(source, pair.y).y;
            pair = Source::operands(next);
            if (step + 1 < end) request(pair);
            next = read_pair(step + 2);
            if (is_sum && !dx.is_zero()) {
                store_parts(sums.at(slot(step), 0), Level<F>::STEP, product);
                product = product * dx;
            }
            __syncwarp();
        }
        return product;
    }

    // Walks back through the same steps, peeling each denominator off the product's inverse.
    DEVICE void add(u32 first, u32 end, F inverse) const {
        const auto request = [&](uint2 pair, u32 step) {
            Next::request(Next::X1, source, pair.x, 0), Next::request(Next::Y1, source, pair.x, 1);
            if (pair.y == NO_ENTRY) return;
            Next::request(Next::X2, source, pair.y, 0), Next::request(Next::Y2, source, pair.y, 1);
            Next::request(Next::PRODUCT, sums, slot(step), 0);
        };
        uint2 pair = Source::operands(read_pair(end - 1)), next = read_pair(end - 2);
        request(pair, end - 1);
#pragma unroll 1
        for (u32 step = end; step-- > first;) {
            wait_for_copies();
            const F reciprocal = inverse * Next::take(Next::PRODUCT);
            F x = Next::take(Next::X1),
              y = negate_if(Next::take(Next::Y1), Source::is_negated(pair.x));
            const F x2 = Next::take(Next::X2),
                    y2 = negate_if(Next::take(Next::Y2), Source::is_negated(pair.y));
            const bool is_alone = (pair.y == NO_ENTRY) | (slot(step) >= len) | x2.is_zero();
            F dx = x2 - x, dy = y2 - y;
            pair = Source::operands(next);
            if (step > first) request(pair, step - 1);
            next = read_pair(step - 2);

            if (is_alone) {
            } else if (x.is_zero()) {
                x = x2, y = dy + y;
            } else {
                if (dx.is_zero()) {
                    const F xx = square(x);
                    dx = dy + twice(y), dy = twice(xx) + xx;
                }
                if (dx.is_zero()) {
                    x = y = zero<F>();
                } else {
                    inverse = inverse * dx;
                    const F slope = dy * reciprocal, x3 = square(slope) - x - x2;
                    y = slope * (x - x3) - y, x = x3;
                }
            }
            store_parts(sums.at(slot(step), 0), Level<F>::STEP, x);
            store_parts(sums.at(slot(step), 1), Level<F>::STEP, y);
            __syncwarp();
        }
    }
};

// One round of affine additions, at 5M + 1S each: a thread inverts the product of a batch of
// denominators once, and keeps the partial products where the sums will go.
//
// The first sweep of a batch is bound by memory and the second by the multiplier, so thread blocks
// start with batches of different lengths, and some are in each sweep at any time.
template <class F, class Source> DEVICE void add_pairs(const RoundArgs& args, Source source) {
    const Round<F, Source> round{args, source, {args.sums}, *args.len};
    const u32 warps = gridDim.x * (CURVE_THREADS / 32), warp = thread_index() / 32;
    const u64 steps = (round.len + round.WIDTH - 1) / round.WIDTH;
    const u32 last_step = steps * (warp + 1) / warps;
    u32 batch = args.batch * (1 + blockIdx.x * 4 / gridDim.x) / 4;
    for (u32 first = steps * warp / warps, end; first < last_step;
         first = end, batch = args.batch) {
        end = last_step - first < batch + args.batch / 4 ? last_step : first + batch;
        round.add(first, end, invert(round.multiply_denominators(first, end)));
    }
}
