// Lets a test multiply tensor factors of its own choice, at the edges of their bounds.
#pragma once

#include "ff/factors.cuh"

struct FactorArgs {
    // Four elements for each item: a, b, c and d. They become a·b, a², a·b − c·d and (a − b)·c.
    uint4* elements;
};

template <class F> DEVICE void multiply_factors(const FactorArgs& args) {
    using T = TensorFactor<F>;
    T::set_up();
    const auto factor = [&](u32 i) { return T(load<F>(args.elements, 4 * item_index<F>() + i)); };
    const T a = factor(0), b = factor(1), c = factor(2), d = factor(3);
    const F results[] = {(a * b).reduced(), a.squared().reduced(),
                         T::difference_of_products(a, b, c, d),
                         (T::difference(a.reduced(), b.reduced()) * c).reduced()};
    for (u32 i = 0; i < 4; i++) store(args.elements, 4 * item_index<F>() + i, results[i]);
}
