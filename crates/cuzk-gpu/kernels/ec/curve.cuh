// Points of y² = x³ + b, affine and in XYZZ coordinates (x = X/ZZ, y = Y/ZZZ, ZZ³ = ZZZ²).
//
// The formulas are madd-2008-s, add-2008-s and dbl-2008-s-1 of the Explicit-Formulas Database.
// Equal, opposite and identity operands all come out right.
//
// Additions take the kind of factor as T (see ff/factors.cuh). With tensor factors, every thread of
// the warp must call them together, if only to add the identity.
#pragma once

#include "ff/factors.cuh"

// The identity is (0, 0). Other points with x = 0 have order 3, so x alone tells.
template <class F> struct Affine {
    F x, y;

    static DEVICE Affine identity() { return {zero<F>(), zero<F>()}; }
    static DEVICE Affine read(const uint4* array, size_t i) {
        return {load<F>(array, 2 * i), load<F>(array, 2 * i + 1)};
    }
    DEVICE void write(uint4* array, size_t i) const {
        store(array, 2 * i, x), store(array, 2 * i + 1, y);
    }
    DEVICE bool is_identity() const { return x.is_zero(); }
};

// The identity has ZZ = 0.
template <class F> struct Xyzz {
    F x, y, zz, zzz;

    static DEVICE Xyzz identity() { return {zero<F>(), zero<F>(), zero<F>(), zero<F>()}; }

    static DEVICE Xyzz read(const uint4* array, size_t i) {
        return {load<F>(array, 4 * i), load<F>(array, 4 * i + 1), load<F>(array, 4 * i + 2),
                load<F>(array, 4 * i + 3)};
    }

    DEVICE void write(uint4* array, size_t i) const {
        store(array, 4 * i, x), store(array, 4 * i + 1, y), store(array, 4 * i + 2, zz),
            store(array, 4 * i + 3, zzz);
    }

    DEVICE bool is_identity() const { return zz.is_zero(); }

    // 6M + 3S. Rare in sums, so kept out of line.
    static DEVICE_CALL Xyzz doubled(Xyzz p) {
        const F u = twice(p.y), v = square(u), w = u * v, s = p.x * v, xx = square(p.x),
                m = twice(xx) + xx;
        const F x = square(m) - twice(s);
        return {x, IntegerFactor<F>::difference_of_products(m, s - x, w, p.y), v * p.zz, w * p.zzz};
    }

    // 8M + 2S.
    template <class T = IntegerFactor<F>> DEVICE void add(const Affine<F>& q) {
        bool is_sum = !q.is_identity();
        if (is_sum && is_identity()) *this = {q.x, q.y, F::one(), F::one()}, is_sum = false;
        if (!T::any(is_sum)) return;
        const F dx = subtract((T(q.x) * zz).reduced(), x);
        add_differences<T>(dx, subtract((T(q.y) * zzz).reduced(), y), is_sum);
    }

    // 12M + 2S.
    template <class T = IntegerFactor<F>> DEVICE void add(const Xyzz& q) {
        bool is_sum = !q.is_identity();
        if (is_sum && is_identity()) *this = q, is_sum = false;
        if (!T::any(is_sum)) return;
        const F qx = (T(q.x) * zz).reduced(), qy = (T(q.y) * zzz).reduced();
        set_if(is_sum, x, T(x) * q.zz), set_if(is_sum, zz, T(zz) * q.zz);
        set_if(is_sum, y, T(y) * q.zzz), set_if(is_sum, zzz, T(zzz) * q.zzz);
        add_differences<T>(subtract(qx, x), subtract(qy, y), is_sum);
    }

    // Every thread of the warp must call this together.
    DEVICE Affine<F> to_affine() const {
        const bool is_finite = !is_identity();
        const F inverse = invert<F>(is_finite ? zzz : F(F::one()));
        return is_finite ? Affine<F>{x * square<F>(inverse * zz), y * inverse}
                         : Affine<F>::identity();
    }

  private:
    template <class T> static DEVICE void set_if(bool condition, F& coordinate, const T& value) {
        if (condition) coordinate = value.reduced();
    }

    // If `is_sum`, adds the point (x + dx, y + dy) over the same denominators.
    template <class T> DEVICE void add_differences(const F& dx, const F& dy, bool is_sum) {
        if (is_sum && dx.is_zero())
            *this = dy.is_zero() ? doubled(*this) : identity(), is_sum = false;
        if (!T::any(is_sum)) return;
        const T dx2 = T(dx).squared();
        set_if(is_sum, zz, dx2 * zz);
        const F dx3 = (dx2 * dx).reduced(), q = (dx2 * x).reduced();
        set_if(is_sum, zzz, T(dx3) * zzz);
        const F x3 = subtract(subtract(subtract(T(dy).squared().reduced(), dx3), q), q);
        if (is_sum) x = x3;
        const F y3 = T::difference_of_products(dy, T::difference(q, x3), y, dx3);
        if (is_sum) y = y3;
    }
};
