// Montgomery reduction in Fp on the int8 tensor cores of Ampere and later cards.
//
// Reduction is linear in the bytes of a product's low half: byte j stands for the residue
// 2^(8j − 352) mod p. So the 48 bytes, times the matrix with those residues' bytes as its rows,
// give a number below 48·255·p. One ordinary step of Montgomery's method divides that by the last
// 2^32. It takes 12 word products in place of 156, and the result is in blst's representation.
//
// The tensor cores spread each operand over a *quad* of four neighbouring threads (PTX's
// `mma.m16n8k32`), so operands and results pass through shared memory.
#pragma once

#include "ff/field.cuh"
#include "ff/wide_product.cuh"

#define P_WORDS \
    { \
        0xffffaaab, 0xb9feffff, 0xb153ffff, 0x1eabfffe, 0xf6b0f624, 0x6730d2a0, 0xf38512bf, \
            0x64774b84, 0x434bacd7, 0x4b1ba7b6, 0x397fe69a, 0x1a0111ea \
    }

#if __CUDA_ARCH__ >= 800

// −1/p mod 2^32.
constexpr u32 P_NEGATED_INVERSE = 0xfffcfffd;
// From here the words of p reach the multiplier without a register each.
__constant__ const u32 P_IN_MEMORY[12] = P_WORDS;

// The matrix, as each thread of a warp holds it: for each of six tiles of eight columns, two words
// for the first 32 rows; then for each tile one word for the last 16.
struct alignas(16) ReductionMatrix {
    static constexpr u32 TILES = 6, PARTS = 5;
    uint8_t bytes[PARTS][32][16];

    constexpr ReductionMatrix() : bytes{} {
        constexpr u32 p[12] = P_WORDS;
        u32 residue[13] = {1 << 24};
        for (u32 row = 48; row--;) {
            for (u32 column = 0; column < 48; column++) {
                // Columns are ordered so that each thread of a quad gets twelve consecutive ones.
                const u32 quad = column / 12 * 2 + column % 2, tile = column % 12 / 2;
                const u32 word = row < 32 ? 2 * tile + row / 16 : 2 * TILES + tile;
                bytes[word / 4][4 * quad + row / 4 % 4][word % 4 * 4 + row % 4] =
                    uint8_t(residue[column / 4] >> column % 4 * 8);
            }
            // Divides by 2^8.
            const u64 multiple = residue[0] * P_NEGATED_INVERSE & 0xff;
            u64 carry = 0;
            for (u32 i = 0; i < 13; i++)
                carry += residue[i] + (i < 12 ? multiple * p[i] : 0), residue[i] = u32(carry),
                                                                      carry >>= 32;
            for (u32 i = 0; i < 13; i++)
                residue[i] = residue[i] >> 8 | (i < 12 ? residue[i + 1] << 24 : 0);
        }
    }
};

__device__ const ReductionMatrix REDUCTION_MATRIX;

// Products read this copy, so that they never wait for global memory.
__shared__ uint4 shared_matrix[32 * ReductionMatrix::PARTS];

DEVICE void share_reduction_matrix() {
    for (u32 i = threadIdx.x; i < 32 * ReductionMatrix::PARTS; i += CURVE_THREADS)
        shared_matrix[i] = reinterpret_cast<const uint4*>(REDUCTION_MATRIX.bytes)[i];
    __syncthreads();
}

// Reads four tiles of 8 rows by 16 bytes, a word of each for every thread. Thread i names row i % 8
// of tile i / 8.
DEVICE uint4 load_tiles(const uint4* row) {
    uint4 x;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "r"(u32(__cvta_generic_to_shared(row)))
                 : "memory");
    return x;
}

// The sums of two columns of one tile, for each of the quad's two operands. `head` has their first
// 32 bytes and `tail` their last 16.
DEVICE uint4 multiply_tile(uint4 head, uint2 tail, const u32* matrix, u32 tile) {
    uint4 sums{};
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 "
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+r"(sums.x), "+r"(sums.y), "+r"(sums.z), "+r"(sums.w)
                 : "r"(head.x), "r"(head.y), "r"(head.z), "r"(head.w), "r"(matrix[2 * tile]),
                   "r"(matrix[2 * tile + 1]));
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.u8.u8.s32 "
                 "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
                 : "+r"(sums.x), "+r"(sums.y), "+r"(sums.z), "+r"(sums.w)
                 : "r"(tail.x), "r"(tail.y), "r"(matrix[2 * ReductionMatrix::TILES + tile]));
    return sums;
}

// low + 2^8·high, which is below 2^30 as a column's sum is below 48·2^16. It is written as a
// rotation because the compiler would give a shift to the multiplier.
DEVICE u32 join_columns(u32 low, u32 high) { return low + __funnelshift_l(high, high, 8); }

// Σ pairs[i]·2^(16i): three words, and a fourth below 2^14.
DEVICE uint4 join_pairs(const u32 (&pairs)[6]) {
    u32 even[4] = {pairs[0], pairs[2], pairs[4], 0};
    const u32 odd[4] = {pairs[1] << 16, __funnelshift_l(pairs[1], pairs[3], 16),
                        __funnelshift_l(pairs[3], pairs[5], 16), pairs[5] >> 16};
    add_words<4>(even, odd);
    return uint4{even[0], even[1], even[2], even[3]};
}

// A number congruent to product / 2^384, and below product / 2^384 + 1.001·p. So a product of up to
// 8p² gives less than 2p, as 2^384 > 9.8·p. Every thread of the warp must call this together.
DEVICE Fp reduce_on_tensor_cores(WideProduct product) {
    // Rows of quarters are 34 parts apart, so that a quad's four fall in different banks.
    constexpr u32 PITCH = 34;
    __shared__ uint4 all_halves[CURVE_THREADS / 32][32][3],
        all_quarters[CURVE_THREADS / 32][4][PITCH];
    auto& halves = all_halves[threadIdx.x / 32];
    auto& quarters = all_quarters[threadIdx.x / 32];
    const u32 thread = threadIdx.x % 32;
    u32 *low = product.words(), *high = low + 12;

    store_parts(halves[thread], 1, Fp(low));
    u32 matrix[4 * ReductionMatrix::PARTS];
#pragma unroll
    for (u32 i = 0; i < ReductionMatrix::PARTS; i++) {
        const uint4 part = shared_matrix[32 * i + thread];
        matrix[4 * i] = part.x, matrix[4 * i + 1] = part.y, matrix[4 * i + 2] = part.z,
                   matrix[4 * i + 3] = part.w;
    }
    __syncwarp();
    const uint4 tails = load_tiles(&halves[thread][2]);
#pragma unroll
    for (u32 first = 0; first < 32; first += 16) {
        const uint4 head = load_tiles(&halves[first + thread % 16][thread / 16]);
        const uint2 tail = first ? uint2{tails.z, tails.w} : uint2{tails.x, tails.y};
        u32 pairs[2][6];
#pragma unroll
        for (u32 tile = 0; tile < 6; tile++) {
            const uint4 sums = multiply_tile(head, tail, matrix, tile);
            pairs[0][tile] = join_columns(sums.x, sums.y),
            pairs[1][tile] = join_columns(sums.z, sums.w);
        }
#pragma unroll
        for (u32 i = 0; i < 2; i++)
            quarters[thread % 4][first + 8 * i + thread / 4] = join_pairs(pairs[i]);
    }
    __syncwarp();

    u32 sum[13] = {}, overlaps[13] = {};
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
        const uint4 quarter = quarters[i][thread];
        sum[3 * i] = quarter.x, sum[3 * i + 1] = quarter.y, sum[3 * i + 2] = quarter.z,
                overlaps[3 * i + 3] = quarter.w;
    }
    add_words<10>(sum + 3, overlaps + 3);

    // high += (sum + m·p) / 2^32.
    const u32 m = sum[0] * P_NEGATED_INVERSE;
    add_products(high, P_IN_MEMORY + 1, m, 6);
    add_products(sum, P_IN_MEMORY, m, 6);
    carry_sum(sum[12], 0);
    add_words<12>(high, sum + 1);
    // This word is below 2^15 whatever the operands. The branch only ends the basic block:
    // otherwise ptxas interleaves independent products, and runs out of predicates for their
    // carries.
    if (sum[12] >> 31) __trap();
    return Fp(high);
}

#endif
