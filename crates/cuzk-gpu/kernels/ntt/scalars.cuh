// One pass of a number-theoretic transform over Fr.
//
// A pass transforms `bits` bits of the index, starting at bit `shift`. Passes from the top bit down
// take natural order to bit-reversed order (Gentleman-Sande, decimation in frequency). Passes from
// the bottom up take it back (Cooley-Tukey, decimation in time).
//
// A thread block holds a tile of 1024 elements, as 2^bits rows by some columns, and transforms each
// column with Stockham's radix-4 rounds. Nine bits cost 3.5 products an element, and the twiddles
// between passes one or two. Two of the 3.5 are by 32nd roots of unity, which have tables of
// shifts.
#pragma once

#include "ff/shifts.cuh"

// Powers of a root of unity of order 2^32. Exponents wrap, so a negative one gives the inverse.
struct Roots {
    const uint4* coarse; // exponents i·2^22
    const uint4* high;   // exponents i·2^14
    const uint4* low;    // exponents below 2^14

    DEVICE Fr of_tile(u32 exponent) const { return load<Fr>(coarse, exponent >> 22); }

    // For a root whose order is at most 2^log_order.
    DEVICE Fr power(u32 exponent, u32 log_order) const {
        const Fr w = load<Fr>(high, exponent >> 14);
        return log_order > 18 ? multiply(w, load<Fr>(low, low_bits(exponent, 14))) : w;
    }
};

// What multiplies output k of a transform that ends in bit-reversed order.
enum class Scale : u32 {
    None,
    Constant,
    Index,        // k / 2^32
    Coset,        // g^k, for g of twice the domain's order
    CosetInverse, // g^-k
};

// Where the output goes.
enum class Output : u32 { InPlace, MultipliesOther, SubtractsFromOther, NaturalInOther };

struct NttArgs {
    uint4* data;
    Roots roots;
    u32 log_len, shift, bits;
    bool from_reversed;
    u32 sign; // of the exponents: 1, or −1 for the inverse, which is never `from_reversed`
    Scale scale;
    Constant<Fr> constant;
    Output output;
    uint4* other;
};

constexpr u32 NTT_LOG_TILE = 10, NTT_THREADS = 1 << (NTT_LOG_TILE - 2);

// In the rounds of up to 32 points, a warp's threads share their twiddles: these powers, 3·7 at
// most.
constexpr u32 SMALL_POWERS = 22;
__constant__ const RootShifts<SMALL_POWERS> SMALL_ROOTS;

// The forward transform of each column. Thread t holds the tile's positions t + 256·j, before and
// after.
DEVICE void transform_tile(Fr (&v)[4], const NttArgs& args) {
    constexpr Shifts fourth_root = RootShifts<9>().of_power[8];
    __shared__ uint4 tile[2 << NTT_LOG_TILE];
    // Spreads the strided writes of the first rounds over the banks.
    const auto slot = [](u32 position) { return position ^ (position >> 2 & 6); };
    const u32 t = threadIdx.x;

    u32 log_len = args.bits;
#pragma unroll 1
    for (; log_len >= 2; log_len -= 2) {
        const Fr even_sum = v[0] + v[2], even_difference = subtract(v[0], v[2]),
                 odd_sum = v[1] + v[3];
        const Fr odd_difference = multiply(fourth_root, subtract_unreduced(v[1], v[3]));
        const u32 log_stride = NTT_LOG_TILE - log_len, step = t >> log_stride;
        v[0] = even_sum + odd_sum;
        if (step == 0) {
            v[1] = even_difference + odd_difference;
            v[2] = subtract(even_sum, odd_sum);
            v[3] = subtract(even_difference, odd_difference);
        } else {
            const auto twiddle = [&](auto power) {
                v[1] = multiply(power(step), add_unreduced(even_difference, odd_difference));
                v[2] = multiply(power(2 * step), subtract_unreduced(even_sum, odd_sum));
                v[3] =
                    multiply(power(3 * step), subtract_unreduced(even_difference, odd_difference));
            };
            if (log_len <= 5) {
                twiddle([&](u32 k) -> const Shifts& {
                    return SMALL_ROOTS.of_power[k << (5 - log_len)];
                });
            } else {
                twiddle([&](u32 k) { return args.roots.of_tile(k << (32 - log_len)); });
            }
        }
        if (log_len == 2) return;

        __syncthreads();
#pragma unroll
        for (u32 j = 0; j < 4; j++) {
            const u32 position = (4 * step + j) << log_stride | low_bits(t, log_stride);
            store_parts(tile + slot(position), 1 << NTT_LOG_TILE, v[j]);
        }
        __syncthreads();
#pragma unroll
        for (u32 j = 0; j < 4; j++)
            v[j] = load_parts<Fr>(tile + slot(t + NTT_THREADS * j), 1 << NTT_LOG_TILE);
    }
    if (log_len == 1) {
#pragma unroll
        for (u32 j = 0; j < 2; j++) {
            const Fr sum = v[j] + v[j + 2];
            v[j + 2] = subtract(v[j], v[j + 2]), v[j] = sum;
        }
    }
}

DEVICE Fr scale_output(const Fr& x, u32 index, const NttArgs& args) {
    const u32 k = reverse_bits(index, args.log_len);
    if (args.scale == Scale::None) return x;
    if (args.scale == Scale::Index) return multiply_words<1>(x, &k);
    const u32 exponent = (args.scale == Scale::Coset ? k : 0 - k) << (31 - args.log_len);
    return multiply(x, args.scale == Scale::Constant
                           ? args.constant.get()
                           : args.roots.power(exponent, args.log_len + 1));
}

KERNEL(ntt_pass, NTT_THREADS, 3, NttArgs) {
    const u32 shift = args.shift, bits = args.bits, log_columns = NTT_LOG_TILE - bits;
    const auto row = [&](u32 j) { return (threadIdx.x + NTT_THREADS * j) >> log_columns; };
    // An inverse transform is the forward one with its outputs in the opposite order.
    const auto output_row = [&](u32 j) { return low_bits(args.sign * row(j), bits); };
    const auto column = [&](u32 j) {
        const u32 number =
            blockIdx.x << log_columns | low_bits(threadIdx.x + NTT_THREADS * j, log_columns);
        // A tile's columns are neighbours in the order in which they are written.
        const bool is_reordered = args.output == Output::NaturalInOther && gridDim.x > 1;
        return is_reordered ? reverse_bits(number, args.log_len - bits) : number;
    };
    const auto index = [&](u32 row, u32 j, bool reversed) {
        const u32 middle = reversed ? reverse_bits(row, bits) : row;
        return ((column(j) >> shift << bits | middle) << shift) | low_bits(column(j), shift);
    };

    Fr v[4];
#pragma unroll
    for (u32 j = 0; j < 4; j++) {
        const u32 from = index(row(j), j, args.from_reversed);
        v[j] = from >> args.log_len ? zero<Fr>() : load<Fr>(args.data, from);
    }

    // The twiddles between passes come before the tile's transform or after it. As a loop, the
    // machine code has one copy of each.
#pragma unroll 1
    for (u32 phase = 0; phase < 2; phase++) {
        if (phase == u32(args.from_reversed)) {
            transform_tile(v, args);
        } else if (shift != 0) {
#pragma unroll
            for (u32 j = 0; j < 4; j++) {
                const u32 exponent = args.sign * output_row(j) * low_bits(column(j), shift);
                v[j] =
                    multiply(v[j], args.roots.power(exponent << (32 - shift - bits), shift + bits));
            }
        }
    }

#pragma unroll
    for (u32 j = 0; j < 4; j++) {
        const u32 to = index(output_row(j), j, !args.from_reversed);
        if (to >> args.log_len) continue;
        const Fr x = scale_output(v[j], to, args);
        if (args.output == Output::InPlace) {
            store(args.data, to, x);
        } else if (args.output == Output::NaturalInOther) {
            store(args.other, reverse_bits(to, args.log_len), x);
        } else {
            const Fr other = load<Fr>(args.other, to);
            store<Fr>(args.other, to,
                      args.output == Output::MultipliesOther ? multiply(other, x)
                                                             : subtract(other, x));
        }
    }
}
