// Groups the points of some rows by bucket, and lays out the additions that sum each bucket.
//
// The low bits of a bucket's number name its *bin*, which holds 1024 buckets. Three kernels deal
// the points into bins; then one thread block sorts each bin in shared memory.
#pragma once

#include "bases.cuh"
#include "digits.cuh"
#include "schedule.cuh"

constexpr u32 MAX_BINS = 2048;

struct DealArgs {
    Rows rows;
    Word bin_bits, blocks_per_row;
    u32* cursors; // for each bin of each row
    uint2* dealt; // the entry, and its bucket within the bin
};

constexpr u32 DEAL_THREADS = 512, DEAL_ITEMS = 16;

DEVICE u32 bucket_of(int digit) { return (digit < 0 ? -digit : digit) - 1; }

KERNEL(count_bins, DEAL_THREADS, 1, DealArgs) {
    __shared__ u32 counts[MAX_BINS];
    const u32 row_index = blockIdx.x / args.blocks_per_row, bins = 1 << args.bin_bits;
    const Row row(args.rows, row_index);
    for (u32 bin = threadIdx.x; bin < bins; bin += DEAL_THREADS) counts[bin] = 0;
    __syncthreads();

    u32 first = blockIdx.x % args.blocks_per_row * (DEAL_THREADS * DEAL_ITEMS) + threadIdx.x;
    for (; first < args.rows.len; first += args.blocks_per_row * (DEAL_THREADS * DEAL_ITEMS)) {
        int digits[DEAL_ITEMS];
#pragma unroll
        for (u32 i = 0; i < DEAL_ITEMS; i++) {
            const u32 point = first + i * DEAL_THREADS;
            digits[i] = point < args.rows.len ? row.digit(point) : 0;
        }
#pragma unroll
        for (u32 i = 0; i < DEAL_ITEMS; i++)
            if (digits[i]) atomicAdd(&counts[bucket_of(digits[i]) & (bins - 1)], 1);
    }
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < bins; bin += DEAL_THREADS)
        if (counts[bin]) atomicAdd(&args.cursors[row_index * bins + bin], counts[bin]);
}

// Leaves in `sums` the sum over all earlier threads, for each thread, and returns the total.
DEVICE u32 scan(u32 value, u32 (&sums)[BIN_BUCKETS]) {
    __shared__ u32 runs[33];
    __shared__ u32 padded[32][33];
    const u32 run = threadIdx.x / 32, place = threadIdx.x % 32;
    const auto scan_run = [](u32* values) {
        u32 total = 0;
#pragma unroll
        for (u32 i = 0; i < 32; i++) {
            const u32 next = values[i];
            values[i] = total, total += next;
        }
        return total;
    };
    padded[run][place] = value;
    __syncthreads();
    if (run == 0) runs[place] = scan_run(padded[place]);
    __syncthreads();
    if (threadIdx.x == 0) runs[32] = scan_run(runs);
    __syncthreads();
    sums[threadIdx.x] = runs[run] + padded[run][place];
    const u32 total = runs[32];
    __syncthreads();
    return total;
}

struct PlaceArgs {
    u32* cursors;
    Word bins;
};

// Turns each bin's count into its start.
KERNEL(place_bins, BIN_BUCKETS, 1, PlaceArgs) {
    __shared__ u32 sums[BIN_BUCKETS];
    u32 total = 0;
    for (u32 first = 0; first < args.bins; first += BIN_BUCKETS) {
        const u32 bin = first + threadIdx.x;
        const u32 count = scan(bin < args.bins ? args.cursors[bin] : 0, sums);
        if (bin < args.bins) args.cursors[bin] = total + sums[threadIdx.x];
        total += count;
    }
}

// Afterwards each cursor is at its bin's end.
KERNEL(deal_bins, DEAL_THREADS, 2, DealArgs) {
    __shared__ u32 places[MAX_BINS];
    const u32 row_index = blockIdx.x / args.blocks_per_row, bins = 1 << args.bin_bits;
    const Row row(args.rows, row_index);
    const u32 first = blockIdx.x % args.blocks_per_row * (DEAL_THREADS * DEAL_ITEMS) + threadIdx.x;
    for (u32 bin = threadIdx.x; bin < bins; bin += DEAL_THREADS) places[bin] = 0;

    int digits[DEAL_ITEMS];
    u32 ranks[DEAL_ITEMS];
#pragma unroll
    for (u32 i = 0; i < DEAL_ITEMS; i++) {
        const u32 point = first + i * DEAL_THREADS;
        digits[i] = point < args.rows.len ? row.digit(point) : 0;
    }
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < DEAL_ITEMS; i++)
        if (digits[i]) ranks[i] = atomicAdd(&places[bucket_of(digits[i]) & (bins - 1)], 1);
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < bins; bin += DEAL_THREADS)
        if (places[bin]) places[bin] = atomicAdd(&args.cursors[row_index * bins + bin], places[bin]);
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < DEAL_ITEMS; i++) {
        if (digits[i] == 0) continue;
        const u32 bucket = bucket_of(digits[i]);
        const u32 entry = (first + i * DEAL_THREADS) | (digits[i] < 0 ? NEGATED : 0);
        args.dealt[places[bucket & (bins - 1)] + ranks[i]] = uint2{entry, bucket >> args.bin_bits};
    }
}

struct SortArgs {
    const u32* bin_ends;
    const uint2* dealt;
    Word bin_bits, rounds;
    u32* level_lens; // start at zero
    u32* entries;
    Task* tasks;
    u32* pairs[MAX_ROUNDS - 1]; // for the second round and later
};

// Calls `visit` on each dealt entry of this block's bin, with several loads in flight.
template <class Visit> DEVICE void for_each_dealt(const SortArgs& args, Visit visit) {
    constexpr u32 ITEMS = 4;
    const u32 start = blockIdx.x ? args.bin_ends[blockIdx.x - 1] : 0, end = args.bin_ends[blockIdx.x];
    for (u32 first = start + threadIdx.x; first < end; first += ITEMS * BIN_BUCKETS) {
        uint2 dealt[ITEMS];
#pragma unroll
        for (u32 i = 0; i < ITEMS; i++)
            if (first + i * BIN_BUCKETS < end) dealt[i] = args.dealt[first + i * BIN_BUCKETS];
#pragma unroll
        for (u32 i = 0; i < ITEMS; i++)
            if (first + i * BIN_BUCKETS < end) visit(dealt[i].x, dealt[i].y);
    }
}

// One thread stands for each bucket of the bin.
KERNEL(sort_bins, BIN_BUCKETS, 2, SortArgs) {
    __shared__ u32 counts[BIN_BUCKETS], offsets[BIN_BUCKETS], sources[BIN_BUCKETS];
    __shared__ u32 level_start;
    const u32 t = threadIdx.x;
    // Finds room for every bucket's `len` points in a level, and returns how many that makes.
    const auto reserve = [&](u32 level, u32 len) {
        const u32 total = scan(len, offsets);
        if (t == 0) level_start = atomicAdd(&args.level_lens[level], total);
        __syncthreads();
        return total;
    };

    counts[t] = 0;
    __syncthreads();
    for_each_dealt(args, [&](u32, u32 bucket) { atomicAdd(&counts[bucket], 1); });
    __syncthreads();

    // The first round adds entries 2i and 2i + 1, so an odd bucket is padded.
    const u32 count = counts[t], padding = args.rounds > 0;
    u32 len = (count + padding) >> padding;
    reserve(0, len);
    u32 start = level_start + offsets[t];
    counts[t] = start << padding;
    if (count & padding) args.entries[2 * start + count] = NO_ENTRY;
    __syncthreads();
    for_each_dealt(args, [&](u32 entry, u32 bucket) { args.entries[atomicAdd(&counts[bucket], 1)] = entry; });

    for (u32 round = 1; round < args.rounds; round++) {
        __syncthreads();
        sources[t] = start, counts[t] = len;
        len = (len + 1) / 2;
        const u32 total = reserve(round, len);
        start = level_start + offsets[t];
        for (u32 slot = t; slot < total; slot += BIN_BUCKETS) {
            u32 bucket = 0;
#pragma unroll
            for (u32 step = BIN_BUCKETS / 2; step; step /= 2)
                if (offsets[bucket + step] <= slot) bucket += step;
            const u32 place = 2 * (slot - offsets[bucket]);
            const u32 alone = place + 1 == counts[bucket] ? ALONE : 0;
            args.pairs[round - 1][level_start + slot] = (sources[bucket] + place) | alone;
        }
    }

    // Longest first, and a warp's worth from each bin in turn: warps then get tasks of equal length.
    __syncthreads();
    counts[t] = 0;
    __syncthreads();
    const u32 order = BIN_BUCKETS - 1 - min(len, BIN_BUCKETS - 1);
    const u32 among_equals = atomicAdd(&counts[order], 1);
    __syncthreads();
    scan(counts[t], offsets);
    const u32 rank = offsets[order] + among_equals;
    const u32 row = blockIdx.x >> args.bin_bits, bin = low_bits(blockIdx.x, args.bin_bits);
    const u32 bucket = (row * BIN_BUCKETS + t) << args.bin_bits | bin;
    args.tasks[(rank / 32 * gridDim.x + blockIdx.x) * 32 + rank % 32] = Task{start, len, bucket};
}

struct TableArgs {
    const uint4** table;
    const uint4* chunks[MAX_CHUNKS];
};

// Puts a list of chunks in device memory, in the stream's order.
KERNEL(write_chunk_table, MAX_CHUNKS, 1, TableArgs) { args.table[threadIdx.x] = args.chunks[threadIdx.x]; }
