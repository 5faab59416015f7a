// Scalars as signed digits, which halve the buckets of Pippenger's method.
//
// A scalar s is taken in (−r/2, r/2), and 255 bits are cut into windows of nearly equal width. With
// half of each window's range added to s, a window's bits less that half are its signed digit: no
// carry passes between windows. The sum is below 2^255 for any width of 4 or more. It is stored as
// eight planes of words, so that a window reads two of them at most.
#pragma once

#include "ff/scalar.cuh"

constexpr u32 SCALAR_BITS = 255;

struct Recoder {
    u32* planes; // eight for each vector of scalars
    u32 stride;
    Constant<Fr> factor; // not in Montgomery form, so that the product is not either
    Constant<Fr> halves; // as an integer

    DEVICE void write(u32 vector, u32 index, const Fr& value) const {
        const Fr s = multiply(value, factor.get()), negated = negate_if(s, true);
        // Comparing top words is enough: either sign fits where they are equal.
        const bool is_negative = words(negated)[7] < words(s)[7];
        u64 carry = is_negative;
#pragma unroll
        for (u32 i = 0; i < 8; i++) {
            carry += u64(halves.limbs[i]) + (is_negative ? ~words(negated)[i] : words(s)[i]);
            planes[size_t(vector * 8 + i) * stride + index] = u32(carry);
            carry >>= 32;
        }
    }
};

// Orders the positions so that a warp touches 4 or more neighbours at a time, in both natural and
// bit-reversed order.
DEVICE u32 tiled_position(u32 i, u32 log_len) {
    if (log_len < 10) return i;
    const u32 middle = i >> 8, top = i >> 3 & 31;
    return top << (log_len - 5) | middle << 3 | (i & 7);
}

struct RecodeArgs {
    const uint4* values;
    u32 len;
    u32 reversed_bits; // 0 for natural order
    Recoder recoder;
};

KERNEL(recode, 256, 1, RecodeArgs) {
    if (thread_index() >= args.len) return;
    const u32 bits = args.reversed_bits, i = tiled_position(thread_index(), bits);
    args.recoder.write(0, i, load<Fr>(args.values, bits ? reverse_bits(i, bits) : i));
}

// Each window gives each base a bucket and a sign, or leaves it out. Windows are numbered through
// all vectors of scalars. With `windows` = 0 there is one, a ready list of bucket numbers plus one.
struct Digits {
    const u32* planes;
    u32 stride, len;
    u32 windows; // of each vector
    u32 first_window;
};

struct Window {
    const u32 *low, *high;
    u32 shift, mask, half;

    DEVICE Window(const Digits& digits, u32 index)
        : low(digits.planes), high(nullptr), shift(0), mask(~0u), half(0) {
        if (digits.windows == 0) return;
        const u32 vector = (digits.first_window + index) / digits.windows,
                  window = (digits.first_window + index) % digits.windows;
        const u32 start = window * SCALAR_BITS / digits.windows;
        const u32 width = (window + 1) * SCALAR_BITS / digits.windows - start;
        low += size_t(vector * 8 + start / 32) * digits.stride;
        shift = start % 32, mask = (1u << width) - 1, half = 1u << (width - 1);
        if (shift + width > 32) high = low + digits.stride;
    }

    // The point goes to bucket |digit| − 1.
    DEVICE int digit(u32 point) const {
        return int((__funnelshift_r(low[point], high ? high[point] : 0, shift) & mask) - half);
    }
};
