// Arithmetic in the scalar field that uses the shape of its modulus.
//
// As r ≡ 1 (mod 2^32), subtracting l·r clears a lowest word l. The product adds l·(2^256 − r)
// instead, and subtracts all the l·2^256 at the end. The lowest 64 bits of 2^256 − r are 2^32 − 1,
// so they need no multiplier: 112 word products in all, against 136 in general.
#pragma once

#include "ff/field.cuh"

#define R_WORDS \
    { \
        0x00000001, 0xffffffff, 0xfffe5bfe, 0x53bda402, 0x09a1d805, 0x3339d808, 0x299d7d48, \
            0x73eda753 \
    }

// Any 256-bit number in a field element's class. It can only be multiplied.
struct Unreduced {
    Fr value;
};

#ifdef __CUDACC__

#include "ff/words.cuh"

DEVICE Fr plus_r_if(Fr x, bool is_negative) {
    constexpr u32 r[8] = R_WORDS;
    if (is_negative) add_words<8>(words(x), r);
    return x;
}

DEVICE Fr subtract(Fr a, const Fr& b) {
    const bool is_negative = subtract_words<8>(words(a), words(b));
    return plus_r_if(a, is_negative);
}

// Below 2r.
DEVICE Unreduced add_unreduced(Fr a, const Fr& b) {
    add_words<8>(words(a), words(b));
    return {a};
}

// Below 2r.
DEVICE Unreduced subtract_unreduced(Fr a, const Fr& b) {
    subtract_words<8>(words(a), words(b));
    return {plus_r_if(a, true)};
}

// The running sum is even + 2^32·odd. Each half takes its 64-bit products side by side, so that one
// carry chain covers four of them.
struct MontgomerySum {
    u32 even[8], odd[8];

    // sum = a·b.
    DEVICE MontgomerySum(const u32* a, u32 b) {
#pragma unroll
        for (u32 i = 0; i < 8; i += 2) {
            const u64 low = u64(a[i]) * b, high = u64(a[i + 1]) * b;
            even[i] = u32(low), even[i + 1] = u32(low >> 32);
            odd[i] = u32(high), odd[i + 1] = u32(high >> 32);
        }
    }

    // Adds l·(2^256 − r) for the lowest word l, which it returns. That word counts as zero from
    // here.
    DEVICE u32 reduce() {
        constexpr u32 r[8] = R_WORDS;
        const u32 l = even[0];
        start_products(odd + 2, ~r[3], l);
#pragma unroll
        for (u32 i = 4; i < 8; i += 2) carry_products(odd + i, ~r[i + 1], l);
        start_sum(even[1], l);
#pragma unroll
        for (u32 i = 2; i < 8; i += 2) carry_products(even + i, ~r[i], l);
        carry_sum(odd[7], 0);
        return l;
    }

    // sum = sum / 2^32 + a·b. The division swaps the halves.
    DEVICE void shift_and_add(const u32* a, u32 b) {
        const u32 stray = even[1];
        u32 shifted[8];
#pragma unroll
        for (u32 i = 0; i < 8; i++) shifted[i] = i < 6 ? even[i + 2] : 0;
#pragma unroll
        for (u32 i = 0; i < 8; i++) even[i] = odd[i], odd[i] = shifted[i];

        start_sum(even[0], stray);
#pragma unroll
        for (u32 i = 0; i < 8; i += 2) carry_products(odd + i, a[i + 1], b);
        add_products(even, a, b, 4);
        carry_sum(odd[7], 0);
    }

    // sum / 2^32.
    DEVICE Fr shifted() const {
        const u32 rest[8] = {even[1], even[2], even[3], even[4], even[5], even[6], even[7], 0};
        Fr x(odd);
        add_words<8>(words(x), rest);
        return x;
    }
};

// a·b / 2^(32·WORDS), for a below r and any b of that many words.
//
// As a + (2^256 − r) < 2^256, the sum is below 2^256 after each division, and so fits nine words
// before it. The result, (a·b − m·r) / 2^(32·WORDS) with m the lowest words, is in (−r, r).
template <u32 WORDS> DEVICE Fr multiply_words(const Fr& a, const u32* b) {
    MontgomerySum sum(words(a), b[0]);
    u32 m[WORDS] = {sum.reduce()};
#pragma unroll
    for (u32 i = 1; i < WORDS; i++) {
        sum.shift_and_add(words(a), b[i]);
        m[i] = sum.reduce();
    }
    Fr x = sum.shifted();
    const bool is_negative = subtract_words<WORDS>(words(x) + 8 - WORDS, m);
    return plus_r_if(x, is_negative);
}

#else

DEVICE Fr subtract(const Fr& a, const Fr& b) { return a - b; }
DEVICE Unreduced add_unreduced(const Fr& a, const Fr& b) { return {a + b}; }
DEVICE Unreduced subtract_unreduced(const Fr& a, const Fr& b) { return {a - b}; }

template <u32 WORDS> DEVICE Fr multiply_words(const Fr& a, const u32* b) {
    Fr shifted = zero<Fr>();
    for (u32 i = 0; i < WORDS; i++) words(shifted)[8 - WORDS + i] = b[i];
    return a * shifted;
}

#endif

DEVICE Fr multiply(const Fr& a, const Fr& b) { return multiply_words<8>(a, words(b)); }
DEVICE Fr multiply(const Fr& a, const Unreduced& b) { return multiply(a, b.value); }
