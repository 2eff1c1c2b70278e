// The calls that only a GPU answers: a real one in a CUDA build (cuda.cpp, cuda_graphs.cpp), and the simulated one in
// any other (simulated/). Other folders use device.hpp, device_timer.hpp, array.hpp and step_graphs.hpp.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "core/buffer.hpp"

namespace throng {

#ifdef THRONG_CUDA
constexpr bool kCudaBuild = true;
#else
constexpr bool kCudaBuild = false;
#endif

namespace gpu {

/// The GPUs that this process may use. Throws an InputError with the driver's reason if there is none.
int visible_gpus();
/// Makes one of them this process's own, and sets LibTorch up for it. Returns its computing stream.
void* bind(int index);
/// The current GPU and stream are per thread, and a new thread starts on GPU 0. This gives it the bound ones, and
/// returns the GPU's index.
int adopt_this_thread();

std::string name();
bool has_bf16();
std::string bus_id();
/// How many of the other visible GPUs the bound one can address directly.
int reachable_peers();
int64_t peak_bytes();
int64_t limit_bytes();

std::shared_ptr<void> allocate_staging(int64_t bytes);
bool is_staging(const Buffer& on_host);

std::shared_ptr<void> record_event();
bool has_reached(void* event);
void wait_for(void* event);
double seconds_between(void* earlier, void* later);

/// Copies from staging memory on a stream of its own, after the computing that is queued now. Returns an event at its
/// end.
std::shared_ptr<void> upload_beside(const Buffer& from, const Buffer& to);

struct Graph {
  int64_t launches = 0;
  std::function<void()> replay;
};

/// Captures the computing stream's launches. What is allocated meanwhile comes from a pool, which lives as long as this
/// does. All its graphs share that pool, so they must be replayed in the order of their capture.
class Capturer {
 public:
  virtual ~Capturer() = default;

  virtual void begin() = 0;
  /// It ends the capture even if it throws.
  virtual Graph end() = 0;
};

std::unique_ptr<Capturer> make_capturer();

}  // namespace gpu
}  // namespace throng
