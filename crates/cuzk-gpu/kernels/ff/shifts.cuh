// Products by a constant of Fr, from a table of its shifts: 76 word products in place of 112.
//
// It pays only where the table costs no loads from global memory: as literals in the machine code,
// or from constant memory with the same constant in every thread of the warp.
#pragma once

#include "ff/scalar.cuh"

// A constant w, as the eight numbers w·2^(32j + 64) mod r.
struct Shifts {
    u32 words[8][8];
};

// The tables of the first COUNT powers of a 32nd root of unity, made by the compiler. It is the
// root that the other twiddles use.
template <u32 COUNT> struct RootShifts {
    Shifts of_power[COUNT];

    DEVICE constexpr RootShifts() : of_power{} {
        constexpr u32 root[8] = {0xdd04d52f, 0x30c78850, 0xadaddbcb, 0xe27f8794, 0xae22c531,
                                 0x0a59f321, 0xba7f8ca3, 0x1958b127}; // in Montgomery form
        u32 x[9] = {1};
        for (u32 bits = 1; bits <= 32 * 7 + 64; bits++) {
            add_product(x, x, 1), reduce_once(x);
            for (u32 i = 0; i < 8 && bits >= 64 && bits % 32 == 0; i++)
                of_power[0].words[bits / 32 - 2][i] = x[i];
        }
        for (u32 power = 1; power < COUNT; power++)
            for (u32 j = 0; j < 8; j++)
                montgomery(of_power[power].words[j], of_power[power - 1].words[j], root);
    }

  private:
    // x += a·b, over nine words.
    static DEVICE constexpr void add_product(u32* x, const u32* a, u32 b) {
        u64 carry = 0;
        for (u32 i = 0; i < 9; i++)
            carry += x[i] + (i < 8 ? u64(a[i]) * b : 0), x[i] = u32(carry), carry >>= 32;
    }

    // For x below 2r.
    static DEVICE constexpr void reduce_once(u32* x) {
        constexpr u32 r[8] = R_WORDS;
        u32 less[8] = {};
        int64_t carry = 0;
        for (u32 i = 0; i < 8; i++)
            carry += int64_t(x[i]) - r[i], less[i] = u32(carry), carry >>= 32;
        for (u32 i = 0; i < 8 && carry == 0; i++) x[i] = less[i];
    }

    static DEVICE constexpr void montgomery(u32* product, const u32* a, const u32* b) {
        constexpr u32 r[8] = R_WORDS;
        u32 x[9] = {};
        for (u32 j = 0; j < 8; j++) {
            add_product(x, a, b[j]), add_product(x, r, 0 - x[0]);
            for (u32 i = 0; i < 9; i++) x[i] = i < 8 ? x[i + 1] : 0;
        }
        reduce_once(x);
        for (u32 i = 0; i < 8; i++) product[i] = x[i];
    }
};

#ifdef __CUDACC__

// Σ x[j]·w.words[j] is congruent to x·w·2^64 and below 2^35·r. Subtracting m·r clears its two
// lowest words, as in scalar.cuh, and leaves a number in (−r, r / 2^29) once they are dropped.
DEVICE Fr multiply(const Shifts& w, const Unreduced& x) {
    constexpr u32 r[8] = R_WORDS, negated[6] = {~r[2], ~r[3], ~r[4], ~r[5], ~r[6], ~r[7]};
    // Products that start at an even word, and at an odd one.
    u32 even[10] = {}, odd[10] = {};
#pragma unroll
    for (u32 j = 0; j < 8; j++) {
        add_products(even, w.words[j], words(x.value)[j], 4);
        if (j > 0) carry_sum(even[8], 0);
        add_products(odd + 1, w.words[j] + 1, words(x.value)[j], 4);
        // As r < 2^255, the top word has room for two products.
        if (j > 1) carry_sum(odd[9], 0);
    }

    u32 m[2] = {even[0], even[1]};
    start_sum(m[1], odd[1]);
#pragma unroll
    for (u32 i = 0; i < 6; i += 2) carry_products(even + 2 + i, negated[i], m[0]);
    carry_sum(even[8], 0);
    start_sum(m[1], m[0]), carry_sum(odd[2], m[1]);
#pragma unroll
    for (u32 i = 1; i < 6; i += 2) carry_products(odd + 2 + i, negated[i], m[0]);
    carry_sum(odd[9], 0);
    add_products(odd + 3, negated, m[1], 3), carry_sum(odd[9], 0);
    add_products(even + 4, negated + 1, m[1], 3);
    add_words<8>(even + 2, odd + 2), subtract_words<2>(even + 8, m);
    return plus_r_if(Fr(even + 2), int(even[9]) < 0);
}

#else

DEVICE Fr multiply(const Shifts& w, const Unreduced& x) {
    // Shift 6 is w in Montgomery form.
    Fr constant;
    for (u32 i = 0; i < 8; i++) words(constant)[i] = w.words[6][i];
    return x.value * constant;
}

#endif
