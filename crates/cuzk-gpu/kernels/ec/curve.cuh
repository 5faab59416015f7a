// Points of y² = x³ + b, affine and in XYZZ coordinates (x = X/ZZ, y = Y/ZZZ, ZZ³ = ZZZ²).
//
// The formulas are madd-2008-s, add-2008-s and dbl-2008-s-1 of the Explicit-Formulas Database.
// Equal, opposite and identity operands all come out right.
#pragma once

#include "ff/field.cuh"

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
        return {x, difference_of_products<F>(m, s - x, w, p.y), v * p.zz, w * p.zzz};
    }

    // 8M + 2S.
    DEVICE void add(const Affine<F>& q) {
        if (q.is_identity()) return;
        if (is_identity()) {
            *this = {q.x, q.y, F::one(), F::one()};
            return;
        }
        add_differences(q.x * zz - x, q.y * zzz - y);
    }

    // 12M + 2S.
    DEVICE void add(const Xyzz& q) {
        if (q.is_identity()) return;
        if (is_identity()) {
            *this = q;
            return;
        }
        const F qx = q.x * zz, qy = q.y * zzz;
        *this = {x * q.zz, y * q.zzz, zz * q.zz, zzz * q.zzz};
        add_differences(qx - x, qy - y);
    }

    // Every thread of the warp must call this together.
    DEVICE Affine<F> to_affine() const {
        const bool is_finite = !is_identity();
        const F inverse = invert<F>(is_finite ? zzz : F(F::one()));
        return is_finite ? Affine<F>{x * square<F>(inverse * zz), y * inverse}
                         : Affine<F>::identity();
    }

  private:
    // Adds the point (x + dx, y + dy) over the same denominators.
    DEVICE void add_differences(const F& dx, const F& dy) {
        if (dx.is_zero()) {
            *this = dy.is_zero() ? doubled(*this) : identity();
            return;
        }
        const F dx2 = square(dx), dx3 = dx * dx2, q = x * dx2;
        zz = zz * dx2, zzz = zzz * dx3;
        x = square(dy) - dx3 - twice(q);
        y = difference_of_products<F>(dy, q - x, y, dx3);
    }
};
