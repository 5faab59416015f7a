// The CUDA runtime calls behind the `cuda-ffi` driver. A failure throws, with CUDA's error code
// as the first word of its message. All but the first four act on the device that the calling
// thread last bound.
#pragma once

#include "rust/cxx.h"
#include "types.h"

namespace cuzk {

int version();
int device_count();
cuzk_properties properties(int ordinal);
void bind(int ordinal);

size_t free_memory();
uint64_t allocate(size_t bytes);
void pin(uint64_t address, size_t bytes);
uint64_t stream();
uint64_t event();
uint64_t module(rust::Slice<const uint8_t> image);
cuzk_function function(uint64_t module, const char* name);
void release(uint32_t resource, uint64_t handle);
void copy(uint64_t stream, uint64_t to, uint64_t from, size_t bytes);
void zero(uint64_t stream, uint64_t to, size_t bytes);
void launch(uint64_t stream, uint64_t function, uint32_t blocks, uint32_t threads,
            size_t shared_bytes, uint64_t args);
void record(uint64_t stream, uint64_t event);
void wait(uint64_t event);
bool has_passed(uint64_t event);
float milliseconds_between(uint64_t start, uint64_t end);

} // namespace cuzk
