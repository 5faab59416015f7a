// G1 points in Jacobian coordinates (x = X/Z², y = Y/Z³), in which doubling is cheapest.
//
// No formula uses the curve's constant. So (X, Y) can stand for an affine point of the isomorphic
// curve *scaled by Z*: whatever is computed there comes back when its own Z is multiplied by that
// one. This saves inversions.
//
// T is the kind of factor, as in curve.cuh. Every thread of the warp must call these together.
#pragma once

#include "ec/curve.cuh"

using Point = Affine<Fp>;

// Outside the doubling, products are calls. With all of them inlined, a scalar multiplication
// would wait for its instructions half of the time.
template <class T> DEVICE_CALL T times(T a, T b) { return a * b; }
template <class T> DEVICE_CALL T squared(T a) { return a.squared(); }
template <class T> DEVICE_CALL Fp cross(T a, T b, T c, T d) {
    return T::difference_of_products(a, b, c, d);
}

// (x·t², y·t³): the point on the curve scaled by t.
template <class T> DEVICE Point rescale(const Fp& x, const Fp& y, const T& t) {
    const T tt = squared(t);
    return {times<T>(x, tt).reduced(), times(times<T>(y, t), tt).reduced()};
}

// The identity is (0, 0, 0).
struct Jacobian {
    Fp x, y, z;

    static DEVICE Jacobian identity() { return {zero<Fp>(), zero<Fp>(), zero<Fp>()}; }

    static DEVICE Jacobian of(const Point& p) {
        return p.is_identity() ? identity() : Jacobian{p.x, p.y, Fp::one()};
    }

    DEVICE bool is_identity() const { return z.is_zero(); }

    // 3M + 4S, two of the products under one reduction. Halving the slope, as libsecp256k1 does,
    // leaves no other small multiples.
    template <class T> DEVICE void double_in_place() {
        const Fp xx = T(x).squared().reduced();
        const T slope = T::sum(xx, xx >> 1), yy = T(y).squared();
        z = (T(y) * z).reduced();
        const Fp s = (yy * x).reduced();
        x = subtract(subtract(slope.squared().reduced(), s), s);
        y = T::difference_of_products(slope, T::difference(s, x), yy, yy);
    }

    // 8M + 3S. Returns the new Z over the old, if the points are finite and differ in x.
    template <class T> DEVICE Fp add(const Point& q) {
        bool is_sum = !q.is_identity();
        if (is_sum && is_identity()) *this = of(q), is_sum = false;
        if (!T::any(is_sum)) return zero<Fp>();
        const Point scaled = rescale<T>(q.x, q.y, z);
        const Fp dx = subtract(scaled.x, x), dy = subtract(scaled.y, y);
        if (is_sum && dx.is_zero())
            *this = dy.is_zero() ? doubled(of(q)) : identity(), is_sum = false;
        const T dx2 = squared<T>(dx);
        const Fp dx3 = times<T>(dx, dx2).reduced(), v = times<T>(x, dx2).reduced();
        const Fp z3 = times<T>(z, dx).reduced();
        const Fp x3 = subtract(subtract(subtract(squared<T>(dy).reduced(), dx3), v), v);
        if (is_sum) x = x3, z = z3;
        const Fp y3 = cross<T>(dy, T::difference(v, x3), y, dx3);
        if (is_sum) y = y3;
        return dx;
    }

  private:
    // For one thread alone. Out-of-line functions take points by reference: by value, nvcc 13.0
    // can give one argument's copy the stack slot that another is still to be read from.
    static DEVICE_CALL Jacobian doubled(const Jacobian& p) {
        Jacobian result = p;
        result.double_in_place<IntegerFactor<Fp>>();
        return result;
    }
};

// Makes p into p + q, and q into p − q.
template <class T> DEVICE_CALL void butterfly(Jacobian& p, Jacobian& q) {
    const Point affine = {p.x, p.y};
    const Fp z = p.is_identity() ? Fp(Fp::one()) : p.z, q_z = q.z;
    const Point scaled = rescale<T>(q.x, q.y, z);
#pragma unroll 1
    for (u32 i = 0; i < 2; i++) {
        Jacobian sum = {scaled.x, negate_if(scaled.y, i), q_z};
        sum.add<T>(affine);
        sum.z = times<T>(sum.z, z).reduced();
        (i ? q : p) = sum;
    }
}

// To affine coordinates, with one inversion for all (Montgomery's trick).
template <class T> DEVICE_CALL void normalise(const Jacobian* points, Point* out, u32 count) {
    const auto z = [&](u32 i) { return points[i].is_identity() ? Fp(Fp::one()) : points[i].z; };
    Fp product = Fp::one();
#pragma unroll 1
    for (u32 i = 0; i < count; i++) out[i].x = product, product = times<T>(product, z(i)).reduced();
    T inverse = invert(product);
#pragma unroll 1
    for (u32 i = count; i--;) {
        out[i] = rescale(points[i].x, points[i].y, times<T>(inverse, out[i].x));
        inverse = times<T>(inverse, z(i));
    }
}
