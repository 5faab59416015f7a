// Bucket accumulation and bucket reduction, of Pippenger's method. See schedule.cuh for the terms.
#pragma once

#include "msm/sources.cuh"

struct AccumulateArgs {
    Bases bases;
    const u32* entries;
    const uint4* level; // the last round's, if there was one
    const Task* tasks;
    u32 task_count;
    u32 longest; // for one thread
    u32* long_count;
    u32* long_tasks;
    uint4* buckets;
    bool resumes; // whether the buckets hold the sums of earlier bases
};

// Sums every `step`th point of a task, from `first`. Whoever has point 0 also has the bucket's
// earlier sum.
template <class F, class T>
DEVICE Xyzz<F> sum_task(const AccumulateArgs& args, const Task& task, u32 first, u32 step) {
    Xyzz<F> sum = args.resumes && first == 0 && task.len ? Xyzz<F>::read(args.buckets, task.bucket)
                                                         : Xyzz<F>::identity();
    const u32 end = task.start + task.len;
#pragma unroll 1
    for (u32 i = task.start + first; T::any(i < end); i += step) {
        Affine<F> point = Affine<F>::identity();
        if (i < end)
            point = args.level ? read_point<F>(Level<F>{args.level}, i)
                               : read_point<F>(SignedBases<F>{args.bases}, args.entries[i]);
        sum.template add<T>(point);
    }
    return sum;
}

// The tasks fill whole warps.
template <class F, class T> DEVICE void sum_tasks(const AccumulateArgs& args) {
    if (item_index<F>() >= args.task_count) return;
    Task task = args.tasks[item_index<F>()];
    if (task.len > args.longest) {
        if (thread_in_item<F>() == 0)
            args.long_tasks[atomicAdd(args.long_count, 1)] = item_index<F>();
        task.len = 0;
    }
    const Xyzz<F> sum = sum_task<F, T>(args, task, 0, 1);
    if (task.len || !args.resumes) sum.write(args.buckets, task.bucket);
}

// A whole thread block takes each task that was too long for one thread.
template <class F> DEVICE void sum_long_tasks(const AccumulateArgs& args) {
    constexpr u32 ITEMS = CURVE_THREADS / ITEM_THREADS<F>;
    __shared__ uint4 sums[ITEMS * 4 * PARTS<F>];
    const u32 item = threadIdx.x / ITEM_THREADS<F>;
    for (u32 i = blockIdx.x; i < *args.long_count; i += gridDim.x) {
        const Task task = args.tasks[args.long_tasks[i]];
        Xyzz<F> sum = sum_task<F, IntegerFactor<F>>(args, task, item, ITEMS);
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

struct ReduceArgs {
    uint4* buckets;
    u32 windows, bucket_bits;
    u32 bit;
};

// One step of bucket reduction. After a step for each bit, from the top down, it leaves a window's
// total in its bucket 0, and in bucket 2^j the sum of the buckets whose number has bit j set: two
// additions a bucket, all independent.
//
// The step adds the upper half of each partial sum onto its lower half. The upper half of the
// total's is left in place, and is from then on the partial sum for this bit.
template <class F, class T> DEVICE void reduce_bit(const ReduceArgs& args) {
    const u32 partials = args.bucket_bits - args.bit, item = item_index<F>();
    const u32 window = (item >> args.bit) / partials, partial = (item >> args.bit) % partials;
    const u32 to = (window << args.bucket_bits) + (partial ? 1 << (args.bit + partial) : 0) +
                   low_bits(item, args.bit);
    Xyzz<F> sum = Xyzz<F>::identity(), upper = sum;
    if (window < args.windows) upper = Xyzz<F>::read(args.buckets, to + (1 << args.bit));
    const bool is_needed = !upper.is_identity();
    if (is_needed) sum = Xyzz<F>::read(args.buckets, to);
    sum.template add<T>(upper);
    if (is_needed) sum.write(args.buckets, to);
}

struct ExportArgs {
    const uint4* buckets;
    u32 windows, bucket_bits;
    uint4* out;
};

// Writes each reduced window's total, then its sum for each bit, in blst's Jacobian coordinates.
template <class F> DEVICE void export_windows(const ExportArgs& args) {
    const u32 item = item_index<F>(), window = item / (args.bucket_bits + 1),
              place = item % (args.bucket_bits + 1);
    if (window >= args.windows) return;
    const Xyzz<F> p = Xyzz<F>::read(args.buckets, (window << args.bucket_bits) + (1 << place >> 1));
    store<F>(args.out, 3 * item, p.x * square(p.zz));
    store<F>(args.out, 3 * item + 1, p.y * square(p.zzz));
    store<F>(args.out, 3 * item + 2, p.zzz);
}
