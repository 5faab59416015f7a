// A Montgomery product for the scalar field that uses the shape of its modulus.
//
// r ≡ 1 − 2^32 (mod 2^64), so a reduction step needs no multiplier for its factor or for the two
// lowest words: 112 word products in all, against 136 in general.
#pragma once

#include "field.cuh"

#if defined(__CUDACC__) && !defined(PLAIN_FR)

namespace montgomery {

// The running sum is even + 2^32·odd. Each half takes its 64-bit products side by side, so that one
// carry chain covers four of them.
struct Sum {
    u32 even[8], odd[8];

    // A carry comes in and goes out.
    static DEVICE void chain(u32* pair, u32 a, u32 b) {
        asm volatile("madc.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                     : "+r"(pair[0]), "+r"(pair[1])
                     : "r"(a), "r"(b));
    }

    DEVICE void carry_into_top() { asm volatile("addc.u32 %0, %0, 0;" : "+r"(odd[7])); }

    // sum = a·b.
    DEVICE Sum(const u32* a, u32 b) {
#pragma unroll
        for (u32 i = 0; i < 8; i += 2) {
            const u64 low = u64(a[i]) * b, high = u64(a[i + 1]) * b;
            even[i] = u32(low), even[i + 1] = u32(low >> 32);
            odd[i] = u32(high), odd[i + 1] = u32(high >> 32);
        }
    }

    // Adds the multiple of r that clears the lowest word.
    DEVICE void reduce() {
        const u32* r = device::BLS12_381_r;
        // With m = −even[0]: m·(2^32 − 1) = even[0] + 2^32·(m − [m ≠ 0]).
        const u32 lowest = even[0];
        u32 m, high;
        asm volatile("sub.cc.u32 %0, 0, %2; subc.u32 %1, %0, 0;"
                     : "=&r"(m), "=r"(high)
                     : "r"(lowest));
        asm volatile("add.cc.u32 %0, %0, %2; addc.cc.u32 %1, %1, %3;"
                     : "+r"(odd[0]), "+r"(odd[1])
                     : "r"(lowest), "r"(high));
#pragma unroll
        for (u32 i = 2; i < 8; i += 2) chain(odd + i, r[i + 1], m);
        asm volatile("add.cc.u32 %0, %0, %2; addc.cc.u32 %1, %1, 0;"
                     : "+r"(even[0]), "+r"(even[1])
                     : "r"(m));
#pragma unroll
        for (u32 i = 2; i < 8; i += 2) chain(even + i, r[i], m);
        carry_into_top();
    }

    // sum = sum / 2^32 + a·b. The division swaps the halves.
    DEVICE void shift_and_add(const u32* a, u32 b) {
        const u32 stray = even[1];
        u32 shifted[8];
#pragma unroll
        for (u32 i = 0; i < 8; i++) shifted[i] = i < 6 ? even[i + 2] : 0;
#pragma unroll
        for (u32 i = 0; i < 8; i++) even[i] = odd[i], odd[i] = shifted[i];

        asm volatile("add.cc.u32 %0, %0, %1;" : "+r"(even[0]) : "r"(stray));
#pragma unroll
        for (u32 i = 0; i < 8; i += 2) chain(odd + i, a[i + 1], b);
        asm volatile("mad.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                     : "+r"(even[0]), "+r"(even[1])
                     : "r"(a[0]), "r"(b));
#pragma unroll
        for (u32 i = 2; i < 8; i += 2) chain(even + i, a[i], b);
        carry_into_top();
    }

    // sum / 2^32 is below 2r; this brings it below r.
    DEVICE Fr finish() {
        asm volatile("add.cc.u32 %0, %0, %1;" : "+r"(odd[0]) : "r"(even[1]));
#pragma unroll
        for (u32 i = 1; i < 7; i++)
            asm volatile("addc.cc.u32 %0, %0, %1;" : "+r"(odd[i]) : "r"(even[i + 1]));
        carry_into_top();
        return Fr(odd) - Fr(device::BLS12_381_r);
    }
};

} // namespace montgomery

// a·b / 2^256 for a below r, and b below 2^(32·WORDS); a shorter b divides by 2^(32·WORDS).
// The sum stays below 2^33·r < 2^288, so nine words hold it.
template <u32 WORDS> DEVICE Fr multiply_words(const Fr& a, const u32* b) {
    montgomery::Sum sum(words(a), b[0]);
    sum.reduce();
#pragma unroll
    for (u32 i = 1; i < WORDS; i++) {
        sum.shift_and_add(words(a), b[i]);
        sum.reduce();
    }
    return sum.finish();
}

#else

template <u32 WORDS> DEVICE Fr multiply_words(const Fr& a, const u32* b) {
    Fr shifted = zero<Fr>();
    for (u32 i = 0; i < WORDS; i++) words(shifted)[8 - WORDS + i] = b[i];
    return a * shifted;
}

#endif

DEVICE Fr multiply(const Fr& a, const Fr& b) { return multiply_words<8>(a, words(b)); }
