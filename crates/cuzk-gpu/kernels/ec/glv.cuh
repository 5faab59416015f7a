// Scalar multiplication of G1 points, by the GLV method (Gallant, Lambert and Vanstone, CRYPTO
// 2001).
//
// With z the curve's parameter, ζ = z² is a sixth root of unity, and ζ·(x, y) = (βx, −y) for a cube
// root of unity β. So a scalar splits as a + b·ζ, an Eisenstein integer of 127 bits. Its digits are
// Eisenstein integers too, and the six *units* ζ^j let one table entry serve six of them. That
// takes 127 doublings and about 38 additions.
//
// T is the kind of factor. Every thread of the block must call these together.
#pragma once

#include "ec/jacobian.cuh"

using u128 = unsigned __int128;

constexpr u64 Z = 0xd201000000010000; // without its sign
constexpr u32 PLACES = 132, MAX_ENTRIES = 11;

// 8·(table entry + 1) + j, for ζ^j times that entry. 0 is no digit.
using Digit = uint8_t;

// A set of digits, with one for each of some residues modulo 8. The table's entries are a path:
// the first is 1, and each other is a unit away from the one before.
struct DigitSet {
    struct Residue {
        Digit digit;
        int8_t a, b;
    };
    bool is_sliding;
    u32 entries;
    uint8_t steps[MAX_ENTRIES]; // the exponent of that unit
    Residue of_residue[8][8];

    template <u32 STEPS>
    constexpr DigitSet(bool is_sliding, const uint8_t (&path)[STEPS])
        : is_sliding(is_sliding), entries(STEPS + 1), steps{}, of_residue{} {
        constexpr int units[6][2] = {{1, 0}, {0, 1}, {-1, 1}, {-1, 0}, {0, -1}, {1, -1}};
        int a = 1, b = 0;
        for (u32 entry = 0; entry < entries; entry++) {
            if (entry > 0) {
                steps[entry] = path[entry - 1];
                a += units[steps[entry]][0], b += units[steps[entry]][1];
            }
            for (u32 j = 0; j < 6; j++) {
                of_residue[a & 7][b & 7] = {Digit(8 * (entry + 1) + j), int8_t(a), int8_t(b)};
                b += a, a -= b; // times ζ, as ζ² = ζ − 1
            }
        }
    }
};

// The 48 residues that 2 does not divide, for a sliding window as in wNAF. It has the fewest
// digits, and suits a warp whose threads share one scalar.
__device__ const DigitSet SLIDING(true, {1, 0, 0, 4, 4, 0, 5});
// All 63, for a digit at every third place. Threads with different scalars then add together.
__device__ const DigitSet FIXED(false, {1, 5, 1, 5, 4, 5, 0, 2, 1, 2});

struct Entry {
    Fp x, beta_x, y;

    DEVICE Point times_unit(u32 j) const {
        return {j % 3 == 0   ? x
                : j % 3 == 1 ? beta_x
                             : negate_if(x + beta_x, true),
                negate_if(y, j % 2)};
    }
};

// Writes the digit for each power of 2.
DEVICE void write_digits(Fr scalar, const DigitSet& set, Digit* digits) {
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
    if (remainder > divisor / 2) remainder -= divisor, quotient++;

    __int128 a = is_negative ? -remainder : remainder, b = is_negative ? -quotient : quotient;
#pragma unroll 1
    for (u32 place = 0; place < PLACES; place++, a >>= 1, b >>= 1) {
        const bool has_digit = set.is_sliding || place % 3 == 0;
        const auto residue = has_digit ? set.of_residue[a & 7][b & 7] : DigitSet::Residue{};
        digits[place] = residue.digit, a -= residue.a, b -= residue.b;
    }
}

// Fills the table with points that are affine on one scaled curve, and returns its scale.
template <class T>
DEVICE Fp write_table(const Point& p, const Fp& beta, const DigitSet& set, Entry* table) {
    const Entry first = {p.x, times<T>(p.x, beta).reduced(), p.y};
    Jacobian running = Jacobian::of(p);
    table[0] = first;
    // Until the way back, an entry has its Z over the one before in place of βx.
#pragma unroll 1
    for (u32 i = 1; i < set.entries; i++) {
        const Fp ratio = running.add<T>(first.times_unit(set.steps[i]));
        table[i] = {running.x, ratio, running.y};
    }
    T scale = Fp(Fp::one());
#pragma unroll 1
    for (u32 i = set.entries; i--;) {
        const Point scaled = rescale(table[i].x, table[i].y, scale);
        if (i > 0) scale = times<T>(scale, table[i].beta_x);
        table[i] = {scaled.x, times<T>(scaled.x, beta).reduced(), scaled.y};
    }
    return running.z;
}

// Σ 2^place·digits[place], for a table on the curve scaled by `scale`.
template <class T>
DEVICE_CALL Jacobian sum_digits(const Digit* digits, u32 places, const Entry* table,
                                const Fp& scale) {
    Jacobian sum = Jacobian::identity();
#pragma unroll 1
    for (u32 place = places; place--;) {
        const Digit digit = digits[place];
        if (T::any(!sum.is_identity())) sum.double_in_place<T>();
        if (T::any(digit))
            sum.add<T>(digit ? table[digit / 8 - 1].times_unit(digit % 8) : Point::identity());
        // Warps that keep in step share their misses in the instruction cache.
        __syncthreads();
    }
    return {sum.x, sum.y, times<T>(sum.z, scale).reduced()};
}

template <class T>
DEVICE Jacobian multiply(const Point& p, const Fr& scalar, const Fp& beta, const DigitSet& set) {
    Digit digits[PLACES];
    Entry table[MAX_ENTRIES];
    write_digits(scalar, set, digits);
    const Fp scale = write_table<T>(p, beta, set, table);
    return sum_digits<T>(digits, PLACES, table, scale);
}

// The digits of z·ζ.
struct FourthRoot {
    Digit digits[64];

    constexpr FourthRoot() : digits{} {
        for (u32 place = 0; place < 64; place++) digits[place] = Z >> place & 1 ? 8 + 1 : 0;
    }
};

__device__ const FourthRoot FOURTH_ROOT;

// z³·p, at a third of the usual cost. As r = z⁴ − z² + 1, z³ is a fourth root of unity.
template <class T> DEVICE Jacobian times_fourth_root(const Jacobian& p, const Fp& beta) {
    const Entry entry = {p.x, times<T>(p.x, beta).reduced(), p.y};
    return sum_digits<T>(FOURTH_ROOT.digits, 64, &entry, p.z);
}
