// Schoolbook products of twelve-word numbers, before any reduction.
#pragma once

#include "ff/words.cuh"

// Word products that start at an even place are summed apart from those at an odd place. Within
// each sum a row's products do not overlap, so one carry chain covers them.
class WideProduct {
    u32 even[25] = {}, odd[25] = {};

    // Adds a·b·2^(32·row), for a below 2^382. That bound leaves two spare bits in the last word of
    // the first chain, for a second product and for the other chain's carry.
    DEVICE void add_row(u32 row, const u32* a, u32 b) {
        u32 *own = (row % 2 ? odd : even) + row, *other = (row % 2 ? even : odd) + row;
        add_products(other + 1, a + 1, b, 6);
        add_products(own, a, b, 6);
        carry_sum(other[12], 0);
    }

    DEVICE void set_first_row(const u32* a, u32 b) {
#pragma unroll
        for (u32 i = 0; i < 12; i++) {
            const u64 product = u64(a[i]) * b;
            u32* sum = i % 2 ? odd : even;
            sum[i] = u32(product), sum[i + 1] = u32(product >> 32);
        }
    }

    DEVICE void join() { add_words<23>(even + 1, odd + 1); }

  public:
    // a·b, for a below 2^382: 144 word products.
    DEVICE WideProduct(const u32* a, const u32* b) {
        set_first_row(a, b[0]);
#pragma unroll
        for (u32 row = 1; row < 12; row++) add_row(row, a, b[row]);
        join();
    }

    // a·b + c·d, for a and c below 2^382.
    DEVICE WideProduct(const u32* a, const u32* b, const u32* c, const u32* d) {
        set_first_row(a, b[0]), add_row(0, c, d[0]);
#pragma unroll
        for (u32 row = 1; row < 12; row++) add_row(row, a, b[row]), add_row(row, c, d[row]);
        join();
    }

    // a², for a below 2^382: 78 word products, as those off the diagonal are doubled.
    DEVICE explicit WideProduct(const u32* a) {
#pragma unroll
        for (u32 row = 0; row < 11; row++) {
#pragma unroll
            for (u32 first = row + 1; first < min(row + 3, 12u); first++) {
                u32* sum = ((row + first) % 2 ? odd : even) + row + first;
                const u32 count = (13 - first) / 2;
                add_products(sum, a + first, a[row], count);
                // A chain that ends with a's top word cannot carry.
                if (first % 2 == 0) carry_sum(sum[2 * count], 0);
            }
        }
        join();
#pragma unroll
        for (u32 i = 23; i > 0; i--) even[i] = __funnelshift_l(even[i - 1], even[i], 1);
        start_products(even, a[0], a[0]);
#pragma unroll
        for (u32 i = 1; i < 12; i++) carry_products(even + 2 * i, a[i], a[i]);
    }

    // All 24, lowest first.
    DEVICE u32* words() { return even; }
};
