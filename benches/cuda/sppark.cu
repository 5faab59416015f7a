// Times sppark's G1 MSM and NTT on data that is already on the device.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>

#include <ff/bls12-381.hpp>

#include <ec/jacobian_t.hpp>
#include <ec/xyzz_t.hpp>

using point_t = jacobian_t<fp_t>;
using bucket_t = xyzz_t<fp_t>;
using affine_t = bucket_t::affine_t;
using scalar_t = fr_t;

#include <util/gpu_t.cuh>

// supraseal-c2 links the same kernel under its own name.
#define sort sppark_peer_sort
#include <msm/pippenger.cuh>
#undef sort
#include <ntt/ntt.cuh>

#ifndef __CUDA_ARCH__

namespace {

template <class Work> double seconds_of(const gpu_t& gpu, Work work) {
    gpu.sync();
    auto start = std::chrono::steady_clock::now();
    work();
    gpu.sync();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <class Work> bool succeeds(Work work) {
    try {
        work(select_gpu());
        return true;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "sppark: %s\n", error.what());
        return false;
    }
}

} // namespace

// Computes the sum `runs` times, and writes the seconds of each.
extern "C" bool sppark_peer_msm(point_t* sum, const affine_t* bases, const fr_t* scalars,
                                size_t len, double* seconds, size_t runs) {
    return succeeds([&](const gpu_t& gpu) {
        msm_t<bucket_t, point_t, affine_t, fr_t> msm{nullptr, len};
        dev_ptr_t<affine_t> resident_bases{len};
        dev_ptr_t<fr_t> resident_scalars{len};
        gpu.HtoD(resident_bases.data(), bases, len);
        gpu.HtoD(resident_scalars.data(), scalars, len);
        for (size_t run = 0; run < runs; run++) {
            seconds[run] = seconds_of(gpu, [&] {
                RustError error = msm.invoke(*sum, resident_bases, len, resident_scalars);
                if (error.code != 0)
                    throw std::runtime_error(error.message ? error.message : "the MSM failed");
            });
        }
    });
}

// Transforms `values` `runs` times, each from the same input, and writes back the last result.
extern "C" bool sppark_peer_ntt(fr_t* values, uint32_t log_len, bool reorders, double* seconds,
                                size_t runs) {
    return succeeds([&](const gpu_t& gpu) {
        size_t len = size_t{1} << log_len;
        auto order = reorders ? NTT::InputOutputOrder::NN : NTT::InputOutputOrder::NR;
        dev_ptr_t<fr_t> resident{len};
        for (size_t run = 0; run < runs; run++) {
            gpu.HtoD(resident.data(), values, len);
            seconds[run] = seconds_of(gpu, [&] {
                NTT::Base_dev_ptr(gpu, resident.data(), log_len, order, NTT::Direction::forward,
                                  NTT::Type::standard);
            });
        }
        gpu.DtoH(values, resident.data(), len);
        gpu.sync();
    });
}

#endif
