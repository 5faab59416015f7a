/* Plain C declarations that the shim shares with Rust, through bindgen. */
#pragma once

#include <stdint.h>

enum cuzk_resource { CUZK_MEMORY, CUZK_PINNED_MEMORY, CUZK_STREAM, CUZK_EVENT, CUZK_MODULE };

struct cuzk_properties {
    char name[256];
    uint64_t memory;
    int processors, major, minor, clock_khz, memory_clock_khz, memory_bus_bits;
};

struct cuzk_function {
    uint64_t handle;
    int threads, blocks_per_processor, spare_shared_bytes;
};
