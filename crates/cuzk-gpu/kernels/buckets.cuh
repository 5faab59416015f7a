// Sums what is left of each bucket, then the buckets of each row. See schedule.cuh for the terms.
#pragma once

#include "sources.cuh"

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
            sum.add(level.parts ? read_point<F>(level, i) : read_point<F>(bases, entries[i]));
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
    const u32 to =
        (row << args.bucket_bits) + (run ? 1 << (args.bit + run) : 0) + low_bits(item, args.bit);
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
    const u32 item = item_index<F>(), row = item / (args.bucket_bits + 1),
              place = item % (args.bucket_bits + 1);
    if (row >= args.rows) return;
    const Xyzz<F> p = Xyzz<F>::read(args.buckets, (row << args.bucket_bits) + (1 << place >> 1));
    store<F>(args.out, 3 * item, p.x * square(p.zz));
    store<F>(args.out, 3 * item + 1, p.y * square(p.zzz));
    store<F>(args.out, 3 * item + 2, p.zzz);
}
