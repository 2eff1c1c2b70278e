// The calls that only a GPU answers. They exist in a CUDA build alone, so this folder's other files make them under
// `if constexpr (kCudaBuild)`. Other folders use device.hpp and device_timer.hpp.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/buffer.hpp"

namespace throng {

#ifdef THRONG_CUDA
constexpr bool kCudaBuild = true;
#else
constexpr bool kCudaBuild = false;
#endif

namespace cuda {

/// The GPUs that this process may use. Throws an InputError with the driver's reason if there is none.
int visible_gpus();
/// Makes one of them this process's own, and sets LibTorch up for it. Returns its stream.
void* bind(int index);
/// The current GPU and stream are per thread, and a new thread starts on GPU 0. This gives it the bound ones.
void adopt_this_thread();

std::string name();
bool has_bf16();
std::string bus_id();
/// How many of the other visible GPUs the bound one can address directly.
int reachable_peers();
int64_t peak_bytes();
int64_t limit_bytes();

std::shared_ptr<void> record_event();
bool has_reached(void* event);
void wait_for(void* event);
double seconds_between(void* earlier, void* later);

}  // namespace cuda
}  // namespace throng
