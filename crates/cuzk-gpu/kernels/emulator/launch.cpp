// Runs a kernel's blocks one after another, with a block's threads as coroutines.
#include "cuda.h"

#include <csetjmp>
#include <cstring>
#include <deque>
#include <memory>
#include <ucontext.h>
#include <vector>

namespace {

constexpr size_t STACK_BYTES = 64 << 10;

struct Coroutine {
    std::unique_ptr<char[]> stack{new char[STACK_BYTES]};
    jmp_buf resume;
    bool has_started = false, is_done = false;
};

thread_local std::deque<Coroutine> coroutines;
thread_local jmp_buf scheduler;
thread_local const Kernel* running;
thread_local const void* running_args;

std::deque<Kernel>& kernels() {
    static std::deque<Kernel> registered;
    return registered;
}

void run_for_ever() {
    for (;;) {
        running->run(running_args);
        coroutines[threadIdx.x].is_done = true;
        __syncthreads();
    }
}

// Runs a thread to its next barrier, and says whether it ended instead.
bool advance(uint32_t thread) {
    threadIdx.x = thread;
    Coroutine& coroutine = coroutines[thread];
    coroutine.is_done = false;
    if (_setjmp(scheduler) == 0) {
        // Jumps are far cheaper than switching contexts, which is needed only to get on a stack.
        if (coroutine.has_started) _longjmp(coroutine.resume, 1);
        coroutine.has_started = true;
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {coroutine.stack.get(), 0, STACK_BYTES};
        makecontext(&context, run_for_ever, 0);
        setcontext(&context);
    }
    return coroutines[threadIdx.x].is_done;
}

} // namespace

bool register_kernel(const Kernel& kernel) {
    kernels().push_back(kernel);
    return true;
}

void __syncthreads() {
    if (_setjmp(coroutines[threadIdx.x].resume) == 0) _longjmp(scheduler, 1);
}

extern "C" const Kernel* cuzk_emulator_find(const char* module, const char* name) {
    for (const Kernel& kernel : kernels())
        if (!std::strcmp(kernel.module, module) && !std::strcmp(kernel.name, name)) return &kernel;
    return nullptr;
}

extern "C" void cuzk_emulator_launch(const Kernel* kernel, uint32_t blocks, const void* args) {
    running = kernel, running_args = args;
    blockDim.x = kernel->threads, gridDim.x = blocks;
    if (coroutines.size() < blockDim.x) coroutines.resize(blockDim.x);
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (uint32_t ended = 0, sweep = 0; ended == 0; sweep++) {
            // The order alternates, so that a missing barrier shows either way round.
            for (uint32_t i = 0; i < blockDim.x; i++)
                ended += advance(sweep % 2 ? blockDim.x - 1 - i : i);
            // Some threads ended while others wait at a barrier: undefined on a GPU.
            if (ended != 0 && ended != blockDim.x) std::abort();
        }
    }
}
