// What any layer that gives a GPU work needs to know about graphs (device/step_graphs.hpp). Code that is captured runs
// once, and in later steps only its launches are repeated.
#pragma once

#include <cstdint>
#include <functional>

namespace throng {

using Action = std::function<void()>;

/// Runs `action`. During a capture it is kept instead, and runs between two graphs in every replay. It is for what a
/// graph cannot hold: the host's own bookkeeping, events, and communication. So it must capture by value.
void outside_graphs(Action action);

/// While one exists, outside_graphs() hands its actions to `keep`, and no launch is counted.
class CaptureScope {
 public:
  explicit CaptureScope(std::function<void(Action)> keep);
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  ~CaptureScope();
};

/// Adds to the kernels, copies and collectives that this process has given its GPU.
void count_launches(int64_t launches = 1);
int64_t launches_so_far();

}  // namespace throng
