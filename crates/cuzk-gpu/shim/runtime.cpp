#include "runtime.h"

#include <cuda_runtime_api.h>

#include <cstring>
#include <stdexcept>
#include <string>

namespace cuzk {
namespace {

void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();
    throw std::runtime_error(std::to_string(status) + " " + cudaGetErrorName(status) + ": " +
                             cudaGetErrorString(status));
}

template <class T> T as(uint64_t handle) { return reinterpret_cast<T>(handle); }

uint64_t handle_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

} // namespace

int version() {
    int version;
    check(cudaDriverGetVersion(&version));
    return version;
}

int device_count() {
    int count;
    check(cudaGetDeviceCount(&count));
    return count;
}

cuzk_properties properties(int ordinal) {
    cudaDeviceProp device;
    check(cudaGetDeviceProperties(&device, ordinal));
    cuzk_properties found{};
    std::memcpy(found.name, device.name, sizeof found.name - 1);
    std::memcpy(found.uuid, device.uuid.bytes, sizeof found.uuid);
    found.memory = device.totalGlobalMem;
    found.processors = device.multiProcessorCount;
    found.major = device.major;
    found.minor = device.minor;
    found.shared_memory = int(device.sharedMemPerBlockOptin);
    found.shares_addresses = device.canUseHostPointerForRegisteredMem;
    check(cudaDeviceGetPCIBusId(found.bus_id, sizeof found.bus_id, ordinal));
    return found;
}

void bind(int ordinal) { check(cudaSetDevice(ordinal)); }

size_t free_memory() {
    size_t free, total;
    check(cudaMemGetInfo(&free, &total));
    return free;
}

uint64_t allocate(size_t bytes) {
    void* address;
    check(cudaMalloc(&address, bytes));
    return handle_of(address);
}

void pin(uint64_t address, size_t bytes) {
    check(cudaHostRegister(as<void*>(address), bytes,
                           cudaHostRegisterPortable | cudaHostRegisterMapped));
}

uint64_t stream() {
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return handle_of(stream);
}

uint64_t event() {
    cudaEvent_t event;
    check(cudaEventCreateWithFlags(&event, cudaEventBlockingSync));
    return handle_of(event);
}

uint64_t module(rust::Slice<const uint8_t> image) {
    cudaLibrary_t library;
    check(cudaLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    return handle_of(library);
}

cuzk_function function(uint64_t module, const char* name) {
    cudaKernel_t kernel;
    check(cudaLibraryGetKernel(&kernel, as<cudaLibrary_t>(module), name));
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, kernel));
    int device, shared_bytes;
    check(cudaGetDevice(&device));
    check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
    cuzk_function found{handle_of(kernel), attributes.maxThreadsPerBlock, 0};
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               shared_bytes - int(attributes.sharedSizeBytes)));
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&found.blocks_per_processor, kernel,
                                                        found.threads, 0));
    return found;
}

void release(uint32_t resource, uint64_t handle) {
    switch (static_cast<cuzk_resource>(resource)) {
    case CUZK_MEMORY: return check(cudaFree(as<void*>(handle)));
    case CUZK_PINNED_MEMORY: return check(cudaHostUnregister(as<void*>(handle)));
    case CUZK_STREAM: return check(cudaStreamDestroy(as<cudaStream_t>(handle)));
    case CUZK_EVENT: return check(cudaEventDestroy(as<cudaEvent_t>(handle)));
    case CUZK_MODULE: return check(cudaLibraryUnload(as<cudaLibrary_t>(handle)));
    }
}

void copy(uint64_t stream, uint64_t to, uint64_t from, size_t bytes) {
    check(cudaMemcpyAsync(as<void*>(to), as<void*>(from), bytes, cudaMemcpyDefault,
                          as<cudaStream_t>(stream)));
}

void zero(uint64_t stream, uint64_t to, size_t bytes) {
    check(cudaMemsetAsync(as<void*>(to), 0, bytes, as<cudaStream_t>(stream)));
}

void launch(uint64_t stream, uint64_t function, uint32_t blocks, uint32_t threads,
            size_t shared_bytes, uint64_t args) {
    void* argument = as<void*>(args);
    check(cudaLaunchKernel(as<void*>(function), dim3(blocks), dim3(threads), &argument,
                           shared_bytes, as<cudaStream_t>(stream)));
}

void record(uint64_t stream, uint64_t event) {
    check(cudaEventRecord(as<cudaEvent_t>(event), as<cudaStream_t>(stream)));
}

void wait(uint64_t event) { check(cudaEventSynchronize(as<cudaEvent_t>(event))); }

bool has_passed(uint64_t event) {
    const cudaError_t status = cudaEventQuery(as<cudaEvent_t>(event));
    if (status != cudaErrorNotReady) check(status);
    return status == cudaSuccess;
}

float milliseconds_between(uint64_t start, uint64_t end) {
    float milliseconds;
    check(cudaEventElapsedTime(&milliseconds, as<cudaEvent_t>(start), as<cudaEvent_t>(end)));
    return milliseconds;
}

} // namespace cuzk
