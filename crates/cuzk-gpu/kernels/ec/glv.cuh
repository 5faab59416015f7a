// Scalar multiplication of G1 points, by the GLV method (Gallant, Lambert and Vanstone, CRYPTO
// 2001).
//
// With z the curve's parameter, z²·(x, y) = (βx, −y) for a cube root of unity β. So a scalar splits
// as k₀ + k₁·z² into two of 128 bits, which share their doublings: about 1400 products in all.
#pragma once

#include "ec/curve.cuh"

using Point = Affine<Fp>;
using u128 = unsigned __int128;

constexpr u64 Z = 0xd201000000010000; // without its sign

// Products are calls here. Inlined, the main loop outgrows the instruction cache, and waits for it
// half of the time.
DEVICE_CALL Fp times(Fp a, Fp b) { return a * b; }
DEVICE_CALL Fp squared(Fp a) { return square(a); }
DEVICE_CALL Fp cross(Fp a, Fp b, Fp c, Fp d) {
    return IntegerFactor<Fp>::difference_of_products(a, b, c, d);
}

// x = X/Z², y = Y/Z³, in which doubling is cheapest. The identity has Z = 0.
struct Jacobian {
    Fp x, y, z;

    static DEVICE Jacobian identity() { return {zero<Fp>(), zero<Fp>(), zero<Fp>()}; }

    static DEVICE Jacobian of(const Point& p) {
        return p.is_identity() ? identity() : Jacobian{p.x, p.y, Fp::one()};
    }

    // 3M + 4S, two of the products under one reduction.
    DEVICE void double_in_place() {
        const Fp xx = squared(x), m = twice(xx) + xx, yy2 = twice(squared(y)),
                 s = twice(times(x, yy2));
        z = twice(times(y, z));
        x = squared(m) - twice(s);
        y = cross(m, s - x, yy2, twice(yy2));
    }

    // Out-of-line functions take points by reference. By value, nvcc 13.0 can give one argument's
    // copy the stack slot that another is still to be read from.
    static DEVICE_CALL Jacobian doubled(const Jacobian& p) {
        Jacobian result = p;
        result.double_in_place();
        return result;
    }

    // 8M + 3S.
    DEVICE void add(const Point& q) {
        if (q.is_identity()) return;
        if (z.is_zero()) {
            *this = {q.x, q.y, Fp::one()};
            return;
        }
        const Fp zz = squared(z), dx = times(q.x, zz) - x, dy = times(times(q.y, z), zz) - y;
        if (dx.is_zero()) {
            *this = dy.is_zero() ? doubled(of(q)) : identity();
            return;
        }
        const Fp dx2 = squared(dx), dx3 = times(dx, dx2), v = times(x, dx2);
        z = times(z, dx);
        x = squared(dy) - dx3 - twice(v);
        y = cross(dy, v - x, y, dx3);
    }

    static DEVICE_CALL Jacobian sum(const Jacobian& p, const Point& q) {
        Jacobian result = p;
        result.add(q);
        return result;
    }
};

// (x·t², y·t³).
DEVICE_CALL Point rescale(Fp x, Fp y, Fp t) {
    const Fp tt = squared(t);
    return {times(x, tt), times(times(y, t), tt)};
}

// To affine coordinates, with one inversion for all (Montgomery's trick). Every thread of the warp
// must call this together.
DEVICE_CALL void normalise(const Jacobian* points, Point* out, u32 count) {
    Fp product = Fp::one();
#pragma unroll 1
    for (u32 i = 0; i < count; i++) {
        out[i].x = product;
        if (!points[i].z.is_zero()) product = times(product, points[i].z);
    }
    Fp inverse = invert(product);
#pragma unroll 1
    for (u32 i = count; i--;) {
        if (points[i].z.is_zero()) {
            out[i] = Point::identity();
        } else {
            out[i] = rescale(points[i].x, points[i].y, times(inverse, out[i].x));
            inverse = times(inverse, points[i].z);
        }
    }
}

constexpr u32 PLACES = 131, ODD_MULTIPLES = 8;

// Writes k as odd digits in −15..15 and returns how many places that takes. Place p + 1 has weight
// 2^p; place 0 has weight 1. A warp whose threads share one scalar takes the width-5 non-adjacent
// form (wNAF), which has the fewest digits. With different scalars the threads would then add at
// different places and diverge, so they take a regular recoding, with a digit at every fourth
// place.
DEVICE u32 write_digits(u128 k, bool is_wnaf, signed char* digits) {
    for (u32 place = 0; place < PLACES; place++) digits[place] = 0;
    if (!is_wnaf && k != 0 && k % 2 == 0) digits[0] = -1, k += 1;
    u32 place = 1;
    for (; k != 0; place++, k >>= 1) {
        if (k % 2 == 0) continue;
        const int low = int(k) & 31;
        const int digit = k < 16 ? low : !is_wnaf ? low - 16 : low < 16 ? low : low - 32;
        digits[place] = digit;
        k -= __int128(digit);
    }
    return place;
}

// Every thread of the warp must call this together.
DEVICE Jacobian multiply(const Point& p, Fr scalar, const Fp& beta, bool is_wnaf) {
    scalar.from();
    const Fr negated = negate_if(scalar, true);
    const bool is_negative = words(negated)[7] < words(scalar)[7];
    if (is_negative) scalar = negated;

    // Long division by z². The scalar is below 2^254, so its upper half is already a remainder.
    const u128 divisor = u128(Z) * Z;
    u128 remainder = 0, quotient = 0;
#pragma unroll
    for (u32 i = 4; i--;) {
        remainder = remainder << 32 | words(scalar)[4 + i];
        quotient = quotient << 32 | words(scalar)[i];
    }
#pragma unroll 1
    for (u32 i = 0; i < 128; i++) {
        const bool overflows = remainder >> 127;
        remainder = remainder << 1 | quotient >> 127, quotient <<= 1;
        if (overflows || remainder >= divisor) remainder -= divisor, quotient |= 1;
    }
    signed char digits[2][PLACES];
    const u32 places = max(write_digits(remainder, is_wnaf, digits[0]),
                           write_digits(quotient, is_wnaf, digits[1]));

    // On the curve rescaled by the Z of 2p, that point is affine, so mixed additions build the
    // table.
    Point table[ODD_MULTIPLES];
    Fp beta_x[ODD_MULTIPLES];
    {
        Jacobian odd[ODD_MULTIPLES];
        const Jacobian step = Jacobian::doubled({p.x, p.y, Fp::one()});
        const Point first = rescale(p.x, p.y, step.z);
        Jacobian running = {first.x, first.y, Fp::one()};
#pragma unroll 1
        for (u32 i = 1; i < ODD_MULTIPLES; i++) {
            running = Jacobian::sum(running, {step.x, step.y});
            odd[i] = {running.x, running.y, times(running.z, step.z)};
        }
        table[0] = p;
        normalise(odd + 1, table + 1, ODD_MULTIPLES - 1);
    }
#pragma unroll 1
    for (u32 i = 0; i < ODD_MULTIPLES; i++) beta_x[i] = times(table[i].x, beta);

    // All threads count down from the top, so that they reach each place together.
    Jacobian sum = Jacobian::identity();
#pragma unroll 1
    for (u32 place = PLACES; place--;) {
        if (place < places) {
            if (place != 0) sum.double_in_place();
#pragma unroll 1
            for (u32 half = 0; half < 2; half++) {
                const int digit = digits[half][place];
                if (digit == 0) continue;
                const u32 i = (digit < 0 ? -digit : digit) / 2;
                sum.add({half ? beta_x[i] : table[i].x,
                         negate_if(table[i].y, (digit < 0) ^ is_negative ^ half)});
            }
        }
        __syncwarp();
    }
    return sum;
}

// z³·p, at under a third of the usual cost. As r = z⁴ − z² + 1, z³ is a fourth root of unity.
DEVICE Jacobian times_fourth_root(const Point& p, const Fp& beta) {
    const Point endomorphism = {times(p.x, beta), negate_if(p.y, true)};
    Jacobian sum = Jacobian::of(endomorphism);
#pragma unroll 1
    for (u32 bit = 63; bit--;) {
        sum.double_in_place();
        if (Z >> bit & 1) sum = Jacobian::sum(sum, endomorphism);
    }
    return sum;
}
