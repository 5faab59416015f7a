// Two ways to multiply in Fp and Fp2, behind one interface. A trial on the card picks the faster.
//
// A *factor* is a field element on its way through products. Any element converts to one, and
// `reduced` converts back. Curve formulas are written once, over either kind.
#pragma once

#include "ff/field.cuh"

// The block size of every kernel that works on points.
constexpr u32 CURVE_THREADS = 128;

#ifdef __CUDACC__

#include "ff/tensor_reduction.cuh"

// Word i of multiple·p, for a multiple of 1 or 2.
DEVICE u32 p_word(u32 multiple, u32 i) {
    constexpr u32 p[12] = P_WORDS;
    return multiple == 1 ? p[i] : p[i] << 1 | (i ? p[i - 1] >> 31 : 0);
}

// These three work on this thread's coefficient, as a number modulo 2^384.
template <class F> DEVICE F times_p(u32 multiple) {
    F x;
#pragma unroll
    for (u32 i = 0; i < 12; i++) words(x)[i] = p_word(multiple, i);
    return x;
}

template <class F> DEVICE F plus(F a, const F& b) { return add_words<12>(words(a), words(b)), a; }
template <class F> DEVICE F minus(F a, const F& b) {
    return subtract_words<12>(words(a), words(b)), a;
}

// a − b, plus MULTIPLE·p if that is negative.
template <u32 MULTIPLE = 1, class F> DEVICE F subtract(F a, const F& b) {
    const bool is_negative = subtract_words<12>(words(a), words(b));
    return add_twelve_if(is_negative, words(a), words(times_p<F>(MULTIPLE))), a;
}

// ±y, for the y of a point. A coefficient 0 may become p, which products and `subtract` accept.
template <class F> DEVICE F signed_y(const F& y, bool is_negated) {
    return is_negated ? minus(times_p<F>(1), y) : y;
}

#else

template <class F> DEVICE F subtract(const F& a, const F& b) { return a - b; }
template <class F> DEVICE F signed_y(const F& y, bool negate) { return negate_if(y, negate); }

#endif

// sppark's Montgomery product, all on the integer multiplier: 300 word products in Fp.
template <class F> struct IntegerFactor {
    F value; // below p

    DEVICE IntegerFactor(const F& value) : value(value) {}

    // Every thread of a block calls this once, before the first product.
    static DEVICE void set_up() {}

    // Whether the caller must go on multiplying, if `is_needed` says whether it wants the result.
    static DEVICE bool any(bool is_needed) { return is_needed; }

    static DEVICE IntegerFactor sum(const F& a, const F& b) { return F(a + b); }
    static DEVICE IntegerFactor difference(const F& a, const F& b) { return subtract(a, b); }
    DEVICE IntegerFactor operator*(const IntegerFactor& other) const {
        return F(value * other.value);
    }
    DEVICE IntegerFactor squared() const { return square(value); }
    DEVICE F reduced() const { return value; }

    // a·b − c·d. In Fp one reduction serves both products.
    static DEVICE F difference_of_products(IntegerFactor a, IntegerFactor b, IntegerFactor c,
                                           IntegerFactor d) {
#ifdef __CUDACC__
        if constexpr (ITEM_THREADS<F> == 1)
            return F::dot_product(a.value, b.value, negate_if(c.value, true), d.value);
#endif
        return subtract((a * b).value, (c * d).value);
    }
};

#if __CUDA_ARCH__ >= 800

// A schoolbook product that is reduced on the tensor cores: 156 word products in Fp. Every thread
// of the warp must multiply together.
//
// Reduction is lazy: a factor is below 2p. Each thread reduces a number of at most 8p², which
// `reduce_on_tensor_cores` brings below 2p again.
template <class F> struct TensorFactor {
    F value;

    DEVICE TensorFactor(const F& value) : value(value) {}

    static DEVICE void set_up() { share_reduction_matrix(); }
    static DEVICE bool any(bool is_needed) { return any_in_warp(is_needed); }

    static DEVICE TensorFactor sum(const F& a, const F& b) { return plus(a, b); }
    static DEVICE TensorFactor difference(const F& a, const F& b) {
        return plus(minus(a, b), times_p<F>(1));
    }

    DEVICE TensorFactor operator*(const TensorFactor& other) const {
        if constexpr (ITEM_THREADS<F> == 1) {
            return reduce({words(value), words(other.value)});
        } else {
            // (a + bi)(c + di) = (ac − bd) + (bc + ad)i.
            const F c = other.coefficient(0), d = other.coefficient(1);
            F partner = coefficient(1 - thread_in_item<F>());
            if (thread_in_item<F>() == 0) partner = minus(times_p<F>(2), partner);
            return reduce({words(value), words(c), words(partner), words(d)});
        }
    }

    DEVICE TensorFactor squared() const {
        if constexpr (ITEM_THREADS<F> == 1) {
            return reduce(WideProduct(words(value)));
        } else {
            // (a + bi)² = (a − b)(a + b) + b·2a·i: in each product, a number below 2p and one below
            // 4p.
            const bool is_real = thread_in_item<F>() == 0;
            const F partner = coefficient(is_real), sum = plus(partner, is_real ? value : partner);
            const F other = is_real ? subtract<2>(value, partner) : value;
            return reduce({words(other), words(sum)});
        }
    }

    DEVICE F reduced() const { return subtract(value, times_p<F>(1)); }

    static DEVICE F difference_of_products(TensorFactor a, TensorFactor b, TensorFactor c,
                                           TensorFactor d) {
        if constexpr (ITEM_THREADS<F> == 1) {
            const F negated = minus(times_p<F>(2), c.value);
            return reduce({words(a.value), words(b.value), words(negated), words(d.value)})
                .reduced();
        } else {
            return subtract((a * b).reduced(), (c * d).reduced());
        }
    }

  private:
    static DEVICE TensorFactor reduce(const WideProduct& product) {
        return F(reduce_on_tensor_cores(product));
    }

    // One coefficient of an Fp2 element, from the thread that holds it.
    DEVICE F coefficient(u32 index) const {
        F x;
#pragma unroll
        for (u32 i = 0; i < 12; i++) words(x)[i] = __shfl_sync(~0u, words(value)[i], index, 2);
        return x;
    }
};

#else

// Older cards and the emulator lack the instructions, so both variants of a kernel are the same
// there.
template <class F> using TensorFactor = IntegerFactor<F>;

#endif
