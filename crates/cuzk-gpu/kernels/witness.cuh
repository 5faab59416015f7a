// Kernels that read packed witnesses: row values, bit patterns and wide scalars.
#pragma once

#include "bases.cuh"
#include "digits.cuh"

constexpr u32 MAX_GROUP = 16;

// cuzk_pce::Bitmap.
struct Bitmap {
    const uint2* words;

    // Whether `position` is a member. If so, `rank` is the number of members below it.
    DEVICE bool find(u32 position, u32& rank) const {
        const uint2 word = words[position / 32];
        rank = word.y + __popc(low_bits(word.x, position % 32));
        return word.x >> position % 32 & 1;
    }
};

// cuzk_pce::Packed.
struct Packed {
    const u32* ones;
    Bitmap is_wide;
    const uint4* wide;

    DEVICE u32 is_one(u32 column) const { return ones[column / 32] >> column % 32 & 1; }
};

struct Group {
    Word len;
    Packed witnesses[MAX_GROUP];
};

// Up to one thread block of rows from one of the circuit's blocks.
struct RowTile {
    u32 first_task, end_task, first_row, first_aux, first_port;
};

// A template's row. They are sorted by length, so that a warp's rows take equally long.
struct RowTask {
    u32 row, first_term, end_term;
};

struct EvaluateArgs {
    const RowTile* tiles;
    const RowTask* tasks;
    const uint2* terms;
    const u32* ports;
    const uint4* coefficients;
    Packed witness;
    Word skipped_column;
    // With v the row's value, each where given: value = v; product = product·v, or += factor·v.
    uint4* value;
    uint4* product;
    const uint4* factor;
};

// A bit's term costs an addition at most; only wide values are multiplied.
KERNEL(evaluate_rows, 128, 1, EvaluateArgs) {
    constexpr u32 PORT = 1u << 31, ONE = 0;
    const RowTile tile = args.tiles[blockIdx.x];
    if (tile.first_task + threadIdx.x >= tile.end_task) return;
    const RowTask task = args.tasks[tile.first_task + threadIdx.x];

    Fr sum = zero<Fr>();
#pragma unroll 1
    for (u32 i = task.first_term; i < task.end_term; i++) {
        const uint2 term = args.terms[i];
        const u32 column =
            term.x & PORT ? args.ports[tile.first_port + (term.x - PORT)] : tile.first_aux + term.x;
        u32 rank;
        const bool is_one = args.witness.is_one(column),
                   is_wide = args.witness.is_wide.find(column, rank);
        if (column == args.skipped_column || !(is_one || is_wide)) continue;
        Fr x = is_wide ? load<Fr>(args.witness.wide, rank) : load<Fr>(args.coefficients, term.y);
        if (is_wide && term.y != ONE) x = multiply(x, load<Fr>(args.coefficients, term.y));
        sum += x;
    }

    const u32 row = tile.first_row + task.row;
    if (args.value) store(args.value, row, sum);
    if (args.product) {
        Fr x = multiply(sum, load<Fr>(args.factor ? args.factor : args.product, row));
        if (args.factor) x += load<Fr>(args.product, row);
        store(args.product, row, x);
    }
}

// The members of `set` among some variables, numbered from 0. One thread takes each variable.
struct Selection {
    Bitmap set;
    Word first_variable, end_variable, first_rank;

    DEVICE u32 variable() const { return first_variable + thread_index(); }

    DEVICE bool find(u32& index) const {
        if (variable() >= end_variable || !set.find(variable(), index)) return false;
        index -= first_rank;
        return true;
    }
};

struct PatternArgs {
    Selection points;
    u32* keys;
    Word stripe_bits;
    Group group;
};

// A point's bucket is its variable's bits across the group, so one addition serves every witness.
// The low bits of its position are added below, to spread a common pattern over many buckets.
KERNEL(bit_patterns, 256, 1, PatternArgs) {
    u32 index, pattern = 0;
    if (!args.points.find(index)) return;
    for (u32 i = 0; i < args.group.len; i++)
        pattern |= args.group.witnesses[i].is_one(args.points.variable()) << i;
    args.keys[index] =
        pattern ? (pattern << args.stripe_bits | low_bits(index, args.stripe_bits)) + 1 : 0;
}

struct WideArgs {
    Selection points;
    Recoder recoder;
    Group group;
};

// Recodes each witness's wide values, with zero in place of a bit.
KERNEL(wide_digits, 256, 1, WideArgs) {
    u32 index, rank;
    if (!args.points.find(index)) return;
#pragma unroll 1
    for (u32 i = 0; i < args.group.len; i++) {
        const Packed& witness = args.group.witnesses[i];
        const bool is_wide = witness.is_wide.find(args.points.variable(), rank);
        args.recoder.write(i, index, is_wide ? load<Fr>(witness.wide, rank) : zero<Fr>());
    }
}

struct GatherArgs {
    Selection picked, points;
    Bases bases;
    uint4* out;
    Word parts;
};

// Copies the picked points next to each other.
KERNEL(gather_points, 256, 1, GatherArgs) {
    u32 to, from;
    if (!args.picked.find(to) || !args.points.find(from)) return;
    const uint4* point = args.bases.at(from, args.parts);
    for (u32 i = 0; i < args.parts; i++) args.out[size_t(to) * args.parts + i] = point[i];
}
