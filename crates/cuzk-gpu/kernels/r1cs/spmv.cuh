// The sparse matrix-vector product (SpMV) of an R1CS matrix and a witness, one thread to a row.
//
// The matrix is in compressed sparse rows (CSR), stored once for each template of the circuit.
#pragma once

#include "ff/scalar.cuh"
#include "r1cs/witness.cuh"

constexpr u32 NO_COLUMN = ~0u;

// Up to one thread block of rows from one of the circuit's blocks.
struct RowTile {
    u32 first_task, end_task, first_row, first_aux, first_port;
    // Whether the baseline is other than zero in any of the block's variables but the constant one.
    u32 meets_baseline;
};

// A template's row. They are sorted by length, so that a warp's rows take equally long.
struct RowTask {
    u32 row, first_term, end_term;
};

struct SpmvArgs {
    const RowTile* tiles;
    const RowTask* tasks;
    const uint2* terms;
    const u32* ports;
    const uint4* coefficients;
    Packed witness;
    // A column to leave out: NO_COLUMN, or the constant one's.
    u32 skipped_column;
    // If given, an assignment whose row is subtracted for the product.
    Packed baseline;
    // With v the row's value, each where given: value = v; product = product·v, or += factor·v.
    uint4* value;
    uint4* product;
    const uint4* factor;
};

// A bit's term costs an addition at most; only wide values are multiplied.
DEVICE Fr row_value(const SpmvArgs& args, const RowTile& tile, const RowTask& task,
                    const Packed& z) {
    constexpr u32 PORT = 1u << 31, ONE = 0;
    Fr sum = zero<Fr>();
#pragma unroll 1
    for (u32 i = task.first_term; i < task.end_term; i++) {
        const uint2 term = args.terms[i];
        const u32 column =
            term.x & PORT ? args.ports[tile.first_port + (term.x - PORT)] : tile.first_aux + term.x;
        u32 rank;
        const bool is_one = z.is_one(column), is_wide = z.is_wide.find(column, rank);
        if (column == args.skipped_column || !(is_one || is_wide)) continue;
        Fr x = is_wide ? load<Fr>(z.wide, rank) : load<Fr>(args.coefficients, term.y);
        if (is_wide && term.y != ONE) x = multiply(x, load<Fr>(args.coefficients, term.y));
        sum += x;
    }
    return sum;
}

KERNEL(spmv, 128, 8, SpmvArgs) {
    const RowTile tile = args.tiles[blockIdx.x];
    if (tile.first_task + threadIdx.x >= tile.end_task) return;
    const RowTask task = args.tasks[tile.first_task + threadIdx.x];

    Fr sum = row_value(args, tile, task, args.witness);
    const u32 row = tile.first_row + task.row;
    if (args.value) store(args.value, row, sum);
    if (args.baseline.ones && (tile.meets_baseline || args.skipped_column == NO_COLUMN))
        sum = sum - row_value(args, tile, task, args.baseline);
    // Half of the rows are zero, and need nothing from memory.
    if (!args.product || (args.factor && sum.is_zero())) return;
    if (!sum.is_zero())
        sum = multiply(sum, load<Fr>(args.factor ? args.factor : args.product, row));
    if (args.factor) sum += load<Fr>(args.product, row);
    store(args.product, row, sum);
}
