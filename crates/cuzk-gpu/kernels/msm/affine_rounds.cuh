// Rounds of batch-affine additions, which share inversions by Montgomery's trick. See schedule.cuh
// for the terms.
#pragma once

#include "msm/sources.cuh"

struct RoundArgs {
    Bases bases;           // the first round's operands
    const uint4* previous; // a later round's
    const u32* pairs;
    const u32* len;
    uint4* sums;
    u32 batch;
};

// A point that is alone in its pair stands for both, and so has no chord.
DEVICE u32 second(uint2 pair) { return pair.y == NO_ENTRY ? pair.x : pair.y; }

// Whether the chord's formula surely applies. The lowest words rule out equal points, opposite
// points and the identity, and are wrong about one pair in a billion.
template <class F> DEVICE bool is_chord(const F& x1, const F& x2) {
    const u32 a = words(x1)[0], b = words(x2)[0];
    return !any_in_item<F>((a == b) | (a == 0) | (b == 0));
}

// Adds a pair into its slot if it is *special*: two points that may have no chord. Equal points
// cost an inversion. Every thread of the warp must call this together.
template <class F, class Source>
DEVICE_CALL void add_special(Source source, uint2 pair, Level<F> sums, u32 slot) {
    Affine<F> p = read_point<F>(source, pair.x), q = read_point<F>(source, second(pair));
    const bool is_special = !is_chord(p.x, q.x) && pair.y != NO_ENTRY;
    const bool are_finite = is_special && !p.is_identity() && !q.is_identity();
    if (any_in_warp(are_finite)) {
        Xyzz<F> sum{p.x, p.y, F::one(), F::one()};
        if (are_finite) sum.add(q);
        const Affine<F> affine = sum.to_affine();
        if (are_finite) p = affine, q = Affine<F>::identity();
    }
    if (p.is_identity()) p = q;
    if (is_special) sums.write(slot, 0, p.x), sums.write(slot, 1, p.y);
}

// A warp's part of a round. At each step its threads take consecutive slots, and all of them do
// every product, as tensor factors need. Meanwhile the next step's operands are copied to shared
// memory.
template <class F, class T, class Source> struct Round {
    enum Name { X1, Y1, X2, Y2, PRODUCT, NAMES };
    static constexpr u32 WIDTH = 32 / ITEM_THREADS<F>;
    const RoundArgs& args;
    const Source source;
    const Level<F> sums;
    const u32 len;

    static DEVICE Operand<F>* operand(Name name) {
        __shared__ Operand<F> operands[NAMES];
        return operands + name;
    }

    static DEVICE F take(Name name) { return load_parts<F>((*operand(name))[threadIdx.x], 1); }

    DEVICE u32 slot(u32 step) const { return step * WIDTH + item_index<F>() % WIDTH; }

    // Slots past the round's end repeat its last pair, into the level's padding.
    DEVICE uint2 read_pair(u32 step) const {
        return Source::read_pair(args.pairs, min(slot(step), len - 1));
    }

    DEVICE void request(uint2 pair, u32 coordinates) const {
        __syncwarp();
        source.request(operand(X1), pair.x, coordinates);
        source.request(operand(X2), second(pair), coordinates);
    }

    // Without a chord any element but 0 will do, as long as both sweeps take the same. An odd
    // number with no top word is one.
    static DEVICE T denominator(const F& x1, const F& x2, bool has_chord) {
        T dx = T::difference(x2, x1);
        if (!has_chord) words(dx.value)[0] = 1, words(dx.value)[11] = 0;
        return dx;
    }

    // Stores in each slot the product of the denominators before it, and returns that of all.
    DEVICE F multiply_denominators(u32 first, u32 end) const {
        T product = F(F::one());
        uint2 pair = Source::operands(read_pair(first)), next = read_pair(first + 1);
        request(pair, 1);
#pragma unroll 1
        for (u32 step = first; step < end; step++) {
            wait_for_copies();
            const F x1 = take(X1), x2 = take(X2);
            const T dx = denominator(x1, x2, is_chord(x1, x2));
            pair = Source::operands(next);
            if (step + 1 < end) request(pair, 1);
            next = read_pair(step + 2);
            sums.write(slot(step), 0, product.value);
            product = product * dx;
        }
        return product.reduced();
    }

    // Walks back through the same steps, peeling each denominator off the product's inverse.
    // Returns whether it left out a special pair.
    DEVICE bool add(u32 first, u32 end, T inverse) const {
        const auto request_all = [&](uint2 pair, u32 step) {
            request(pair, 2), sums.request(operand(PRODUCT), slot(step), 1);
        };
        uint2 pair = Source::operands(read_pair(end - 1)), next = read_pair(end - 2);
        request_all(pair, end - 1);
        bool has_special = false;
#pragma unroll 1
        for (u32 step = end; step-- > first;) {
            wait_for_copies();
            const T reciprocal = inverse * take(PRODUCT);
            const F x1 = take(X1), x2 = take(X2);
            const bool has_chord = is_chord(x1, x2), is_alone = pair.y == NO_ENTRY;
            has_special |= !has_chord & !is_alone;
            inverse = inverse * denominator(x1, x2, has_chord);

            const F y1 = signed_y(take(Y1), Source::is_negated(pair.x));
            const T dy = T::difference(signed_y(take(Y2), Source::is_negated(pair.y)), y1);
            if (is_alone) sums.write(slot(step), 0, x1), sums.write(slot(step), 1, y1);
            pair = Source::operands(next);
            if (step > first) request_all(pair, step - 1);
            next = read_pair(step - 2);

            const T slope = dy * reciprocal;
            const F x = subtract(subtract(slope.squared().reduced(), x1), x2);
            if (has_chord) sums.write(slot(step), 0, x);
            const F y = subtract((slope * T::difference(x1, x)).reduced(), y1);
            if (has_chord) sums.write(slot(step), 1, y);
        }
        return has_special;
    }
};

// One round of affine additions, at 5M + 1S each: a thread inverts the product of a batch of
// denominators once, and keeps the partial products where the sums will go.
//
// The first sweep of a batch is bound by memory and the second by the multiplier, so thread blocks
// start with batches of different lengths, and some are in each sweep at any time.
template <class F, class T, class Source>
DEVICE void add_pairs(const RoundArgs& args, const Source& source) {
    const Round<F, T, Source> round{args, source, {args.sums}, *args.len};
    const u32 warps = gridDim.x * (CURVE_THREADS / 32), warp = thread_index() / 32;
    const u64 steps = (round.len + round.WIDTH - 1) / round.WIDTH;
    const u32 last_step = steps * (warp + 1) / warps;
    u32 batch = args.batch * (1 + blockIdx.x * 4 / gridDim.x) / 4;
    for (u32 first = steps * warp / warps, end; first < last_step;
         first = end, batch = args.batch) {
        end = last_step - first < batch + args.batch / 4 ? last_step : first + batch;
        if (any_in_warp(round.add(first, end, invert(round.multiply_denominators(first, end))))) {
#pragma unroll 1
            for (u32 step = first; step < end; step++)
                add_special(source, Source::operands(round.read_pair(step)), round.sums,
                            round.slot(step));
        }
    }
}
