/* Plain C declarations that the shim shares with Rust, through bindgen. */
#pragma once

#include <stdint.h>

enum cuzk_resource { CUZK_MEMORY, CUZK_PINNED_MEMORY, CUZK_STREAM, CUZK_EVENT, CUZK_MODULE };

struct cuzk_properties {
    char name[256], bus_id[32];
    uint8_t uuid[16];
    uint64_t memory;
    int processors, major, minor, shared_memory;
    int shares_addresses;
};

struct cuzk_function {
    uint64_t handle;
    int threads, blocks_per_processor;
};
