// Sums the points of each bucket, then the buckets of each row. See schedule.cuh for the terms.
#pragma once

#include "bases.cuh"
#include "curve.cuh"
#include "schedule.cuh"

constexpr u32 CURVE_THREADS = 128;

// Affine points, interleaved by 32 threads so that a warp's accesses are contiguous.
template <class F> struct Level {
    uint4* parts;

    DEVICE uint4* at(u32 index, u32 coordinate) const {
        const u32 slot = index * LANES<F> + lane<F>();
        return parts + (size_t(slot / 32) * 2 + coordinate) * (32 * OWN_PARTS<F>) + slot % 32;
    }
    DEVICE F get(u32 index, u32 coordinate) const { return load_parts<F>(at(index, coordinate), 32); }
    DEVICE void set(u32 index, u32 coordinate, const F& x) const { store_parts(at(index, coordinate), 32, x); }

    DEVICE F x(u32 index) const { return get(index, 0); }
    DEVICE F y(u32 index) const { return get(index, 1); }

    // The two operands of a round's addition.
    DEVICE uint2 operands(const u32* pairs, u32 slot) const {
        const u32 pair = pairs[slot];
        return uint2{pair & ~ALONE, pair & ALONE ? NO_ENTRY : pair + 1};
    }
};

// The bases, named by entries.
template <class F> struct SignedBases {
    Bases bases;

    DEVICE const uint4* at(u32 entry) const { return bases.at(entry & ~NEGATED, 2 * PARTS<F>); }
    DEVICE F x(u32 entry) const { return load<F>(at(entry), 0); }
    DEVICE F y(u32 entry) const { return negate_if(load<F>(at(entry), 1), entry & NEGATED); }

    DEVICE uint2 operands(const u32* entries, u32 slot) const { return reinterpret_cast<const uint2*>(entries)[slot]; }
};

template <class F, class Source> struct RoundArgs {
    Source source;
    const u32* pairs;
    const u32* len;
    Level<F> sums;
    Word batch;
};

// One round of affine additions, at 5M + 1S each: a thread inverts the product of a batch of
// denominators once, and keeps the partial products where the sums will go.
//
// The first sweep of a batch is bound by memory and the second by the multiplier, so thread blocks
// start with batches of different lengths, and some are in each sweep at any time.
template <class F, class Source> DEVICE void add_pairs(const RoundArgs<F, Source>& args) {
    constexpr u32 WIDTH = 32 / LANES<F>;
    const Source& source = args.source;
    const u32 len = *args.len, warps = gridDim.x * (CURVE_THREADS / 32), warp = thread_index() / 32;
    const u64 steps = (len + WIDTH - 1) / WIDTH;
    const u32 last_step = steps * (warp + 1) / warps, place = item_index<F>() % WIDTH;
    const auto operands = [&](u32 step) {
        const u32 slot = step * WIDTH + place;
        return slot < len ? source.operands(args.pairs, slot) : uint2{NO_ENTRY, NO_ENTRY};
    };

    u32 batch = args.batch * (1 + blockIdx.x * 4 / gridDim.x) / 4;
    for (u32 first = steps * warp / warps, end; first < last_step; first = end, batch = args.batch) {
        end = last_step - first < batch + args.batch / 4 ? last_step : first + batch;

        F product = F::one();
        uint2 next = operands(first);
#pragma unroll 1
        for (u32 step = first; step < end; step++) {
            const uint2 pair = next;
            next = operands(step + 1);
            if (pair.y != NO_ENTRY) {
                const F x1 = source.x(pair.x), x2 = source.x(pair.y);
                F run = x2 - x1;
                if (run.is_zero()) run = source.y(pair.x) + source.y(pair.y);
                if (!(run.is_zero() | x1.is_zero() | x2.is_zero())) {
                    args.sums.set(step * WIDTH + place, 0, product);
                    product = product * run;
                }
            }
            __syncwarp();
        }

        F inverse = invert(product);
        next = operands(end - 1);
#pragma unroll 1
        for (u32 step = end; step-- > first;) {
            const uint2 pair = next;
            const u32 slot = step * WIDTH + place;
            next = operands(step ? step - 1 : 0);
            if (pair.x != NO_ENTRY) {
                const bool is_alone = pair.y == NO_ENTRY;
                const u32 second = is_alone ? pair.x : pair.y;
                F x = source.x(pair.x), y = source.y(pair.x);
                const F x2 = source.x(second), y2 = source.y(second), before = args.sums.x(slot);
                if (is_alone | x2.is_zero()) {
                } else if (x.is_zero()) {
                    x = x2, y = y2;
                } else {
                    F run = x2 - x, rise = y2 - y;
                    if (run.is_zero()) {
                        const F xx = square(x);
                        run = y + y2, rise = twice(xx) + xx;
                    }
                    if (run.is_zero()) {
                        x = y = zero<F>();
                    } else {
                        const F reciprocal = inverse * before;
                        inverse = inverse * run;
                        const F slope = rise * reciprocal, x3 = square(slope) - x - x2;
                        y = slope * (x - x3) - y, x = x3;
                    }
                }
                args.sums.set(slot, 0, x), args.sums.set(slot, 1, y);
            }
            __syncwarp();
        }
    }
}

template <class F> struct TaskArgs {
    SignedBases<F> bases;
    const u32* entries;
    Level<F> level; // the last round's, if there was one
    const Task* tasks;
    Word task_count;
    Word longest; // for one thread
    u32* long_count;
    u32* long_tasks;
    uint4* buckets;

    // Adds every `step`th point of a task, from `first`.
    DEVICE Xyzz<F> sum(const Task& task, u32 first, u32 step) const {
        Xyzz<F> sum = Xyzz<F>::identity();
#pragma unroll 1
        for (u32 i = task.start + first; i < task.start + task.len; i += step)
            sum.add(level.parts ? Affine<F>{level.x(i), level.y(i)} : Affine<F>{bases.x(entries[i]), bases.y(entries[i])});
        return sum;
    }
};

template <class F> DEVICE void sum_tasks(const TaskArgs<F>& args) {
    if (item_index<F>() >= args.task_count) return;
    const Task task = args.tasks[item_index<F>()];
    if (task.len <= args.longest) {
        args.sum(task, 0, 1).write(args.buckets, task.bucket);
    } else if (lane<F>() == 0) {
        args.long_tasks[atomicAdd(args.long_count, 1)] = item_index<F>();
    }
}

// A whole thread block takes each task that was too long for one thread.
template <class F> DEVICE void sum_long_tasks(const TaskArgs<F>& args) {
    constexpr u32 ITEMS = CURVE_THREADS / LANES<F>;
    __shared__ uint4 sums[ITEMS * 4 * PARTS<F>];
    const u32 item = threadIdx.x / LANES<F>;
    for (u32 i = blockIdx.x; i < *args.long_count; i += gridDim.x) {
        const Task task = args.tasks[args.long_tasks[i]];
        Xyzz<F> sum = args.sum(task, item, ITEMS);
#pragma unroll 1
        for (u32 half = ITEMS / 2; half; half /= 2) {
            __syncthreads();
            sum.write(sums, item);
            __syncthreads();
            if (item < half) sum.add(Xyzz<F>::read(sums, item + half));
        }
        if (item == 0) sum.write(args.buckets, task.bucket);
    }
}

struct FoldArgs {
    uint4* buckets;
    Word rows, bucket_bits;
    Word bit;
};

// Run for each bit from the top down, this leaves a row's total in its bucket 0, and in bucket 2^j
// the sum of the buckets whose number has bit j set: two additions a bucket, all independent.
//
// It adds the upper half of the row's start onto the lower half. The upper half is then the start
// of that bit's own sum, and is halved in the same way from the next bit on.
template <class F> DEVICE void fold_buckets(const FoldArgs& args) {
    const u32 runs = args.bucket_bits - args.bit, item = item_index<F>();
    const u32 row = (item >> args.bit) / runs, run = (item >> args.bit) % runs;
    if (row >= args.rows) return;
    const u32 to = (row << args.bucket_bits) + (run ? 1 << (args.bit + run) : 0) + low_bits(item, args.bit);
    const Xyzz<F> upper = Xyzz<F>::read(args.buckets, to + (1 << args.bit));
    if (upper.is_identity()) return;
    Xyzz<F> sum = Xyzz<F>::read(args.buckets, to);
    sum.add(upper);
    sum.write(args.buckets, to);
}

struct EmitArgs {
    const uint4* buckets;
    Word rows, bucket_bits;
    uint4* out;
};

// Writes each folded row's total, then its sum for each bit, in blst's Jacobian coordinates.
template <class F> DEVICE void emit_rows(const EmitArgs& args) {
    const u32 item = item_index<F>(), row = item / (args.bucket_bits + 1), place = item % (args.bucket_bits + 1);
    if (row >= args.rows) return;
    const Xyzz<F> p = Xyzz<F>::read(args.buckets, (row << args.bucket_bits) + (1 << place >> 1));
    store<F>(args.out, 3 * item, p.x * square(p.zz));
    store<F>(args.out, 3 * item + 1, p.y * square(p.zzz));
    store<F>(args.out, 3 * item + 2, p.zzz);
}
