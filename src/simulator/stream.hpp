// The simulated GPU's streams. Work runs in order, on the thread that waits for it, and only as far as that wait
// demands.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace throng::simulator {

class Stream;

using Work = std::function<void()>;
/// Returns work at the moment that it joins a queue. For work in a graph, that is at each of the graph's launches.
using Launch = std::function<Work()>;

/// A place in a stream.
struct Mark {
  Stream* stream = nullptr;
  int64_t position = 0;  ///< how many pieces of work have run once it is reached
  std::chrono::steady_clock::time_point reached_at;
};
using Event = std::shared_ptr<const Mark>;

struct Graph {
  std::vector<Launch> nodes;
  int64_t launches = 0;
};

class Stream {
 public:
  /// `launches` is what a real GPU would need for it.
  void launch(Work work, int64_t launches = 1);
  void launch_prepared(Launch launch, int64_t launches = 1);
  void launch(const Graph& graph);
  /// Launches `work` and waits for it. A capture refuses this, as it does the next two.
  void run_now(Work work);
  Event mark();
  /// Holds later work back until another stream has reached `event`.
  void wait_for(const Event& event);
  /// Whether all that `other` holds now comes before this stream's next work.
  bool follows(const Stream& other) const;

  /// In between, launches are recorded and do not run.
  void begin_capture();
  Graph end_capture();
  bool is_capturing() const;

 private:
  friend bool has_reached(const Event& event);
  friend bool try_to_reach(const Event& event);
  friend void reset_streams();

  struct Queued {
    Work work;
    Event awaited;
  };

  void refuse_in_capture(const char* what) const;
  int64_t queued() const { return finished_ + std::ssize(queue_); }
  bool run_to(int64_t position);

  std::deque<Queued> queue_;
  int64_t finished_ = 0;
  Event last_awaited_;
  std::optional<Graph> captured_;
};

Stream& computing();
Stream& uploading();
Stream& communicating();

/// It runs nothing.
bool has_reached(const Event& event);
/// Runs what comes before `event`. False if the device has failed, and so never gets there.
bool try_to_reach(const Event& event);
/// The same, but a failure is thrown.
void reach(const Event& event);

/// From now on no work runs, as when NCCL has lost a peer.
void fail(const std::string& cause);
/// Empty while the device works.
std::string failure();

/// Drops all queued work, and forgets a failure.
void reset_streams();

}  // namespace throng::simulator
