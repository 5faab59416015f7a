// Rounds of batch-affine additions. See schedule.cuh for the terms.
#pragma once

#include "sources.cuh"

// Shared memory that a thread's next operands are copied to while it works on the present ones.
template <class F> struct Inbox {
    enum Name { X1, X2, Y1, Y2, PRODUCT, NAMES };

    static DEVICE uint4* at(Name name) {
        __shared__ uint4 parts[NAMES * OWN_PARTS<F> * CURVE_THREADS];
        return parts + name * OWN_PARTS<F> * CURVE_THREADS + threadIdx.x;
    }

    template <class Source>
    static DEVICE void order(Name name, const Source& source, u32 index, u32 coordinate) {
        const uint4* from = source.at(index, coordinate);
#pragma unroll
        for (u32 i = 0; i < OWN_PARTS<F>; i++)
            copy_part_async(at(name) + i * CURVE_THREADS, from + i * Source::STEP);
    }

    static DEVICE F take(Name name) { return load_parts<F>(at(name), CURVE_THREADS); }
};

template <class F, class Source> struct RoundArgs {
    Source source;
    const u32* pairs;
    const u32* len;
    Level<F> sums;
    Word batch;
};

// A warp's part of a round. At each step its threads take consecutive slots.
template <class F, class Source> struct Round {
    using In = Inbox<F>;
    static constexpr u32 WIDTH = 32 / LANES<F>;
    const RoundArgs<F, Source>& args;
    const u32 len;

    DEVICE u32 slot(u32 step) const { return step * WIDTH + item_index<F>() % WIDTH; }

    // Steps outside the round read its last pair, and do nothing with it.
    DEVICE uint2 read_pair(u32 step) const {
        return Source::read_pair(args.pairs, min(slot(step), len - 1));
    }

    // Stores in each slot the product of the denominators before it, and returns that of all.
    DEVICE F multiply_denominators(u32 first, u32 end) const {
        const auto order = [&](uint2 pair) {
            if (pair.y != NO_ENTRY)
                In::order(In::X1, args.source, pair.x, 0),
                    In::order(In::X2, args.source, pair.y, 0);
        };
        F product = F::one();
        uint2 pair = Source::operands(read_pair(first)), next = read_pair(first + 1);
        order(pair);
#pragma unroll 1
        for (u32 step = first; step < end; step++) {
            wait_for_copies();
            const F x1 = In::take(In::X1), x2 = In::take(In::X2);
            F run = x2 - x1;
            const bool is_sum =
                (slot(step) < len) & (pair.y != NO_ENTRY) & !x1.is_zero() & !x2.is_zero();
            if (is_sum && run.is_zero())
                run = read_point<F>(args.source, pair.x).y + read_point<F>(args.source, pair.y).y;
            pair = Source::operands(next);
            if (step + 1 < end) order(pair);
            next = read_pair(step + 2);
            if (is_sum && !run.is_zero()) {
                store_parts(args.sums.at(slot(step), 0), Level<F>::STEP, product);
                product = product * run;
            }
            __syncwarp();
        }
        return product;
    }

    // Walks back through the same steps, peeling each denominator off the product's inverse.
    DEVICE void add(u32 first, u32 end, F inverse) const {
        const auto order = [&](uint2 pair, u32 step) {
            In::order(In::X1, args.source, pair.x, 0), In::order(In::Y1, args.source, pair.x, 1);
            if (pair.y == NO_ENTRY) return;
            In::order(In::X2, args.source, pair.y, 0), In::order(In::Y2, args.source, pair.y, 1);
            In::order(In::PRODUCT, args.sums, slot(step), 0);
        };
        uint2 pair = Source::operands(read_pair(end - 1)), next = read_pair(end - 2);
        order(pair, end - 1);
#pragma unroll 1
        for (u32 step = end; step-- > first;) {
            wait_for_copies();
            const F reciprocal = inverse * In::take(In::PRODUCT);
            F x = In::take(In::X1), y = negate_if(In::take(In::Y1), Source::is_negated(pair.x));
            const F x2 = In::take(In::X2),
                    y2 = negate_if(In::take(In::Y2), Source::is_negated(pair.y));
            const bool is_alone = (pair.y == NO_ENTRY) | (slot(step) >= len) | x2.is_zero();
            F run = x2 - x, rise = y2 - y;
            pair = Source::operands(next);
            if (step > first) order(pair, step - 1);
            next = read_pair(step - 2);

            if (is_alone) {
            } else if (x.is_zero()) {
                x = x2, y = rise + y;
            } else {
                if (run.is_zero()) {
                    const F xx = square(x);
                    run = rise + twice(y), rise = twice(xx) + xx;
                }
                if (run.is_zero()) {
                    x = y = zero<F>();
                } else {
                    inverse = inverse * run;
                    const F slope = rise * reciprocal, x3 = square(slope) - x - x2;
                    y = slope * (x - x3) - y, x = x3;
                }
            }
            store_parts(args.sums.at(slot(step), 0), Level<F>::STEP, x);
            store_parts(args.sums.at(slot(step), 1), Level<F>::STEP, y);
            __syncwarp();
        }
    }
};

// One round of affine additions, at 5M + 1S each: a thread inverts the product of a batch of
// denominators once, and keeps the partial products where the sums will go.
//
// The first sweep of a batch is bound by memory and the second by the multiplier, so thread blocks
// start with batches of different lengths, and some are in each sweep at any time.
template <class F, class Source> DEVICE void add_pairs(const RoundArgs<F, Source>& args) {
    const Round<F, Source> round{args, *args.len};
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
