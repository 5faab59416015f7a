// Writes what `Bases` reads: its list of chunks, and arranged points.
#pragma once

#include "msm/bases.cuh"

struct TableArgs {
    const uint4** table;
    const uint4* chunks[MAX_CHUNKS];
};

// The list comes as an argument, so that no copy has to be ordered against the stream.
KERNEL(write_chunk_table, MAX_CHUNKS, 1, TableArgs) {
    args.table[threadIdx.x] = args.chunks[threadIdx.x];
}

struct ArrangeArgs {
    uint4* points;
    u32 len;
    u32 parts; // of a coordinate
};

// Arranges, in place, points that all have their x first.
KERNEL(arrange_points, 256, 1, ArrangeArgs) {
    const u32 index = thread_index();
    if (index >= args.len || x_place(index, args.parts) % 2 == 0) return;
    uint4* point = args.points + size_t(index) * 2 * args.parts;
    for (u32 i = 0; i < args.parts; i++) {
        const uint4 x = point[i];
        point[i] = point[args.parts + i], point[args.parts + i] = x;
    }
}
