// Makes the digits and the bases of an MSM from some variables of a group of witnesses.
#pragma once

#include "msm/bases.cuh"
#include "msm/digits.cuh"
#include "r1cs/witness.cuh"

// The members of `set` among some variables, numbered from 0. One thread takes each variable.
struct Selection {
    Bitmap set;
    u32 first_variable, end_variable, first_rank;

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
    u32 stripe_bits;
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
    u32 parts; // of a coordinate
};

// Copies the picked points next to each other, arranged as bases.
KERNEL(gather_points, 256, 1, GatherArgs) {
    u32 to, from;
    if (!args.picked.find(to) || !args.points.find(from)) return;
    const uint4 *x = args.bases.x(from, args.parts), *y = Bases::y(x, args.parts);
    uint4* out = args.out + size_t(x_place(to, args.parts)) * args.parts;
    uint4* out_y = args.out + size_t(x_place(to, args.parts) ^ 1) * args.parts;
    for (u32 i = 0; i < args.parts; i++) out[i] = x[i], out_y[i] = y[i];
}
