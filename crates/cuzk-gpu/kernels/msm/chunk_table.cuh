// Writes the list of chunks that `Bases` reads.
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
