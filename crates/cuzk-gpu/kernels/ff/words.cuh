// Carry chains over 32-bit words, lowest first. PTX has one carry flag, so the calls that make up a
// chain must follow one another with no other chain between them. The emulator has none of this.
#pragma once

#include "kernel.cuh"

DEVICE void start_sum(u32& x, u32 y) { asm volatile("add.cc.u32 %0, %0, %1;" : "+r"(x) : "r"(y)); }
DEVICE void carry_sum(u32& x, u32 y) { asm volatile("addc.cc.u32 %0, %0, %1;" : "+r"(x) : "r"(y)); }

DEVICE void start_difference(u32& x, u32 y) {
    asm volatile("sub.cc.u32 %0, %0, %1;" : "+r"(x) : "r"(y));
}

DEVICE void carry_difference(u32& x, u32 y) {
    asm volatile("subc.cc.u32 %0, %0, %1;" : "+r"(x) : "r"(y));
}

// pair += a·b, where `pair` is two words: one wide product.
DEVICE void start_products(u32* pair, u32 a, u32 b) {
    asm volatile("mad.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                 : "+r"(pair[0]), "+r"(pair[1])
                 : "r"(a), "r"(b));
}

DEVICE void carry_products(u32* pair, u32 a, u32 b) {
    asm volatile("madc.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                 : "+r"(pair[0]), "+r"(pair[1])
                 : "r"(a), "r"(b));
}

// x += y.
template <u32 WORDS> DEVICE void add_words(u32* x, const u32* y) {
    start_sum(x[0], y[0]);
#pragma unroll
    for (u32 i = 1; i < WORDS; i++) carry_sum(x[i], y[i]);
}

// x −= y. Returns whether that borrowed.
template <u32 WORDS> DEVICE bool subtract_words(u32* x, const u32* y) {
    u32 borrow = 0;
    start_difference(x[0], y[0]);
#pragma unroll
    for (u32 i = 1; i < WORDS; i++) carry_difference(x[i], y[i]);
    carry_difference(borrow, 0);
    return borrow;
}

// x += b·(a[0] + a[2]·2^64 + a[4]·2^128 + …), for `count` words of a. Their products do not
// overlap, so one chain covers them all. Its last carry is left in the flag.
DEVICE void add_products(u32* x, const u32* a, u32 b, u32 count) {
    start_products(x, a[0], b);
#pragma unroll
    for (u32 i = 1; i < count; i++) carry_products(x + 2 * i, a[2 * i], b);
}
