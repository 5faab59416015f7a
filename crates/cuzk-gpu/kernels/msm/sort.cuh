// Groups the bases of some windows by bucket, and lays out the additions that sum each bucket.
//
// The low bits of a bucket's number name its *bin*. First each *tile* of consecutive points is
// sorted by bin; then one thread block gathers a bin's *segments*, one from each tile, and sorts
// them by bucket. Both sort in shared memory and write in order: scattered writes would cost four
// times as much.
#pragma once

#include <cub/block/block_scan.cuh>

#include "msm/digits.cuh"
#include "msm/schedule.cuh"

// Also the most buckets in a bin.
constexpr u32 SORT_THREADS = 1024;
constexpr u32 TILE_BITS = 15, MAX_TILE_ITEMS = (1 << TILE_BITS) / SORT_THREADS;

// The sum of `value` over all earlier threads of the block, and over all of them.
DEVICE u32 scan(u32 value, u32& total) {
    using Scan = cub::BlockScan<u32, SORT_THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ typename Scan::TempStorage storage;
    u32 before;
    __syncthreads();
    Scan{storage}.ExclusiveSum(value, before, total);
    return before;
}

struct Tiles {
    u32 len, per_window, bin_bits;
    // For each point: its place in the tile, its bucket within the bin, and NEGATED.
    u32* points;
    // For each tile: where each bin starts, and where the last one ends.
    uint16_t* starts;

    DEVICE u32* points_of(u32 tile) const { return points + size_t(tile) * len; }
    DEVICE uint16_t* starts_of(u32 tile) const {
        return starts + size_t(tile) * ((1 << bin_bits) + 1);
    }
};

struct TileArgs {
    Digits digits;
    Tiles tiles;
};

DEVICE u32 bucket_of(int digit) { return (digit < 0 ? -digit : digit) - 1; }

// Shared memory holds a word for each point of the tile and for each bin.
KERNEL(sort_tiles, SORT_THREADS, 1, TileArgs) {
    const Tiles& tiles = args.tiles;
    const u32 t = threadIdx.x, bins = 1 << tiles.bin_bits;
    u32 *sorted = dynamic_shared, *cursors = sorted + tiles.len;
    const Window window(args.digits, blockIdx.x / tiles.per_window);
    const u32 first = blockIdx.x % tiles.per_window * tiles.len,
              len = min(tiles.len, args.digits.len - first);

    int digits[MAX_TILE_ITEMS];
#pragma unroll
    for (u32 i = 0; i < MAX_TILE_ITEMS; i++)
        digits[i] = window.digit(first + min(i * SORT_THREADS + t, len - 1));
    for (u32 bin = t; bin < bins; bin += SORT_THREADS) cursors[bin] = 0;
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < MAX_TILE_ITEMS; i++) {
        if (i * SORT_THREADS + t >= len) digits[i] = 0;
        if (digits[i]) atomicAdd(&cursors[bucket_of(digits[i]) & (bins - 1)], 1);
    }
    __syncthreads();

    const u32 share = max(bins / SORT_THREADS, 1), first_bin = t * share,
              end_bin = min(first_bin + share, bins);
    u32 count = 0, total;
    for (u32 bin = first_bin; bin < end_bin; bin++) count += cursors[bin];
    u32 start = scan(count, total);
    for (u32 bin = first_bin; bin < end_bin; bin++) {
        count = cursors[bin];
        cursors[bin] = start, start += count;
    }
    __syncthreads();

#pragma unroll
    for (u32 i = 0; i < MAX_TILE_ITEMS; i++) {
        if (digits[i] == 0) continue;
        const u32 bucket = bucket_of(digits[i]), sign = digits[i] < 0 ? NEGATED : 0;
        sorted[atomicAdd(&cursors[bucket & (bins - 1)], 1)] =
            sign | bucket >> tiles.bin_bits << TILE_BITS | (i * SORT_THREADS + t);
    }
    __syncthreads();
    // Each cursor is now at the next bin's start.
    for (u32 bin = t; bin <= bins; bin += SORT_THREADS)
        tiles.starts_of(blockIdx.x)[bin] = bin ? cursors[bin - 1] : 0;
    for (u32 i = t; 4 * i < total; i += SORT_THREADS)
        reinterpret_cast<uint4*>(tiles.points_of(blockIdx.x))[i] =
            reinterpret_cast<uint4*>(sorted)[i];
}

struct BinArgs {
    Tiles tiles;
    u32 bucket_bits, rounds;
    u32 team_bits;   // a team of 2^team_bits threads shares a segment
    u32 capacity;    // the words of shared memory
    u32* level_lens; // start at zero
    u32* entries;
    Task* tasks;
    u32* pairs[MAX_ROUNDS - 1]; // for the second round and later
};

// Calls `visit` with each entry of this block's bin, and its bucket within the bin.
template <class Visit> DEVICE void for_each_entry(const BinArgs& args, Visit visit) {
    constexpr u32 SEGMENTS = 4; // that a thread reads at once
    const Tiles& tiles = args.tiles;
    const u32 first_tile = (blockIdx.x >> tiles.bin_bits) * tiles.per_window,
              bin = low_bits(blockIdx.x, tiles.bin_bits);
    const u32 teams = SORT_THREADS >> args.team_bits,
              member = low_bits(threadIdx.x, args.team_bits);
    for (u32 tile = threadIdx.x >> args.team_bits; tile < tiles.per_window;
         tile += SEGMENTS * teams) {
        u32 starts[SEGMENTS] = {}, ends[SEGMENTS] = {}, longest = 0;
#pragma unroll
        for (u32 r = 0; r < SEGMENTS; r++) {
            if (tile + r * teams >= tiles.per_window) continue;
            const uint16_t* segment = tiles.starts_of(first_tile + tile + r * teams) + bin;
            starts[r] = segment[0], ends[r] = segment[1];
        }
#pragma unroll
        for (u32 r = 0; r < SEGMENTS; r++) longest = max(longest, ends[r] - (starts[r] & ~3));

        // Segments are read in aligned fours, so a few neighbours come along.
        for (u32 offset = 4 * member; offset < longest; offset += 4 << args.team_bits) {
            uint4 fours[SEGMENTS] = {};
#pragma unroll
            for (u32 r = 0; r < SEGMENTS; r++) {
                const u32 at = (starts[r] & ~3) + offset;
                if (at < ends[r])
                    fours[r] = *reinterpret_cast<const uint4*>(
                        tiles.points_of(first_tile + tile + r * teams) + at);
            }
#pragma unroll
            for (u32 r = 0; r < SEGMENTS; r++) {
                const u32 points[4] = {fours[r].x, fours[r].y, fours[r].z, fours[r].w};
#pragma unroll
                for (u32 i = 0; i < 4; i++) {
                    if ((starts[r] & ~3) + offset + i - starts[r] >= ends[r] - starts[r]) continue;
                    const u32 entry = (tile + r * teams) * tiles.len +
                                      (points[i] & (NEGATED | ((1 << TILE_BITS) - 1)));
                    visit(entry, (points[i] & ~NEGATED) >> TILE_BITS);
                }
            }
        }
    }
}

// One thread stands for each bucket of the bin.
KERNEL(sort_bins, SORT_THREADS, 1, BinArgs) {
    __shared__ u32 counts[SORT_THREADS], offsets[SORT_THREADS], sources[SORT_THREADS];
    __shared__ u32 level_start;
    const u32 t = threadIdx.x, bin_bits = args.tiles.bin_bits,
              buckets = 1 << (args.bucket_bits - bin_bits);
    // Finds room for every bucket's `len` points in a level, and returns how many that makes.
    const auto reserve = [&](u32 level, u32 len) {
        u32 total;
        offsets[t] = scan(len, total);
        if (t == 0) level_start = atomicAdd(&args.level_lens[level], total);
        __syncthreads();
        return total;
    };

    counts[t] = 0;
    __syncthreads();
    for_each_entry(args, [&](u32, u32 bucket) { atomicAdd(&counts[bucket], 1); });
    __syncthreads();

    // The first round adds entries 2i and 2i + 1, so an odd bucket is padded.
    const u32 count = counts[t], padding = args.rounds > 0;
    u32 len = (count + padding) >> padding;
    const u32 entry_count = reserve(0, len) << padding;
    u32 start = level_start + offsets[t];
    u32* entries = args.entries + (level_start << padding);
    // What a crowded bin cannot keep in shared memory goes straight to its place.
    const auto put = [&](u32 place, u32 entry) {
        if (place < args.capacity) {
            dynamic_shared[place] = entry;
        } else {
            entries[place] = entry;
        }
    };
    counts[t] = offsets[t] << padding;
    if (count & padding) put(counts[t] + count, NO_ENTRY);
    __syncthreads();
    for_each_entry(args, [&](u32 entry, u32 bucket) { put(atomicAdd(&counts[bucket], 1), entry); });
    __syncthreads();
    for (u32 i = t; i < min(entry_count, args.capacity); i += SORT_THREADS)
        entries[i] = dynamic_shared[i];

    for (u32 round = 1; round < args.rounds; round++) {
        sources[t] = start, counts[t] = len;
        len = (len + 1) / 2;
        const u32 total = reserve(round, len);
        start = level_start + offsets[t];
        // Neighbouring threads share a bucket, unless one bucket is so long that all must help.
        const u32 team = max(SORT_THREADS / buckets, 8);
        u32* pairs = args.pairs[round - 1] + level_start;
        const auto write_pairs = [&](u32 bucket, u32 first, u32 step) {
            const u32 points = counts[bucket], source = sources[bucket], offset = offsets[bucket];
            for (u32 i = first; 2 * i < points; i += step)
                pairs[offset + i] = (source + 2 * i) | (2 * i + 1 == points ? ALONE : 0);
        };
        if (total > args.capacity) {
            for (u32 bucket = 0; bucket < buckets; bucket++) write_pairs(bucket, t, SORT_THREADS);
        } else {
            for (u32 bucket = t / team; bucket < buckets; bucket += SORT_THREADS / team)
                write_pairs(bucket, t % team, team);
        }
        __syncthreads();
    }

    // Longest first, and a warp's worth from each bin in turn: warps then get tasks of equal
    // length.
    counts[t] = 0;
    __syncthreads();
    const u32 order = SORT_THREADS - 1 - min(len, SORT_THREADS - 1);
    const u32 among_equals = t < buckets ? atomicAdd(&counts[order], 1) : 0;
    __syncthreads();
    u32 total;
    offsets[t] = scan(counts[t], total);
    __syncthreads();
    if (t >= buckets) return;
    const u32 rank = offsets[order] + among_equals;
    const u32 bucket = (blockIdx.x >> bin_bits << args.bucket_bits) | t << bin_bits |
                       low_bits(blockIdx.x, bin_bits);
    args.tasks[(rank / 32 * gridDim.x + blockIdx.x) * 32 + rank % 32] = Task{start, len, bucket};
}
