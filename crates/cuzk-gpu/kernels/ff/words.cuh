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

// x += y for twelve words, if `condition` holds. In one statement the additions stay predicated: a
// branch around them would cost more.
DEVICE void add_twelve_if(bool condition, u32* x, const u32* y) {
    asm volatile("{ .reg .pred c; setp.ne.u32 c, %24, 0; @c add.cc.u32 %0, %0, %12;"
                 "@c addc.cc.u32 %1, %1, %13; @c addc.cc.u32 %2, %2, %14;"
                 "@c addc.cc.u32 %3, %3, %15; @c addc.cc.u32 %4, %4, %16;"
                 "@c addc.cc.u32 %5, %5, %17; @c addc.cc.u32 %6, %6, %18;"
                 "@c addc.cc.u32 %7, %7, %19; @c addc.cc.u32 %8, %8, %20;"
                 "@c addc.cc.u32 %9, %9, %21; @c addc.cc.u32 %10, %10, %22;"
                 "@c addc.u32 %11, %11, %23; }"
                 : "+r"(x[0]), "+r"(x[1]), "+r"(x[2]), "+r"(x[3]), "+r"(x[4]), "+r"(x[5]),
                   "+r"(x[6]), "+r"(x[7]), "+r"(x[8]), "+r"(x[9]), "+r"(x[10]), "+r"(x[11])
                 : "r"(y[0]), "r"(y[1]), "r"(y[2]), "r"(y[3]), "r"(y[4]), "r"(y[5]), "r"(y[6]),
                   "r"(y[7]), "r"(y[8]), "r"(y[9]), "r"(y[10]), "r"(y[11]), "r"(u32(condition)));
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
