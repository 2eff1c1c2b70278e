// A GPU that a CPU plays, so that a machine without one can run the code that a GPU runs. It is as harsh as CUDA's
// rules allow: the host cannot touch its memory, and its work waits until the host waits for it. This folder has its
// memory and streams; comm/simulated and device/simulated put NCCL and LibTorch's operators on them.
#pragma once

#include <cstdint>
#include <functional>

namespace throng::simulator {

/// Whether THRONG_DEVICE is "simulated".
bool is_chosen();

/// From now on, kernels go to the simulated GPU.
void open();
bool is_open();

/// Opens it for a test. At the end, work that is still queued is dropped and a failure is forgotten.
class Scope {
 public:
  Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  bool was_open_;
};

/// As with LibTorch's allocator, released memory is handed out again at once, even if queued work still uses it.
void* allocate(int64_t bytes);
void release(void* memory);

/// Queues a kernel on the computing stream.
void launch(std::function<void()> kernel);
/// Copies in any direction after the work that is queued, and waits for that.
void copy_now(void* to, const void* from, int64_t bytes);

/// How often the host has had to wait for queued work.
int64_t host_waits();

}  // namespace throng::simulator
