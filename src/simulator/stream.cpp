#include "simulator/stream.hpp"

#include <mutex>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/launches.hpp"
#include "simulator/memory.hpp"
#include "simulator/simulator.hpp"

namespace throng::simulator {
namespace {

/// One lock serves all streams, since running one may run the others.
std::recursive_mutex mutex;
std::string cause_of_failure;
int64_t waits = 0;
int nested_runs = 0;

/// Device memory can be touched while one exists.
class Running {
 public:
  Running() {
    if (nested_runs == 0) {
      Memory::instance().set_accessible(true);
      ++waits;
    }
    ++nested_runs;
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() {
    if (--nested_runs == 0) Memory::instance().set_accessible(false);
  }
};

}  // namespace

void Stream::launch(Work work, int64_t launches) {
  launch_prepared([work = std::move(work)] { return work; }, launches);
}

void Stream::launch_prepared(Launch launch, int64_t launches) {
  const std::scoped_lock lock(mutex);
  if (captured_) {
    captured_->nodes.push_back(std::move(launch));
    captured_->launches += launches;
  } else {
    queue_.push_back({launch()});
    count_launches(launches);
  }
}

void Stream::launch(const Graph& graph) {
  for (const Launch& node : graph.nodes) launch_prepared(node, /*launches=*/0);
}

void Stream::run_now(Work work) {
  refuse_in_capture("wait for the device");
  launch(std::move(work));
  reach(mark());
}

Event Stream::mark() {
  const std::scoped_lock lock(mutex);
  refuse_in_capture("mark a place in the stream");
  const auto mark = std::make_shared<Mark>(Mark{this, queued() + 1, {}});
  queue_.push_back({[mark] { mark->reached_at = std::chrono::steady_clock::now(); }});
  return mark;
}

void Stream::wait_for(const Event& event) {
  const std::scoped_lock lock(mutex);
  refuse_in_capture("wait for another stream");
  queue_.push_back({[] {}, event});
  last_awaited_ = event;
}

bool Stream::follows(const Stream& other) const {
  const std::scoped_lock lock(mutex);
  return last_awaited_ != nullptr && last_awaited_->stream == &other && last_awaited_->position == other.queued();
}

void Stream::begin_capture() {
  const std::scoped_lock lock(mutex);
  captured_.emplace();
}

Graph Stream::end_capture() {
  const std::scoped_lock lock(mutex);
  return std::exchange(captured_, std::nullopt).value_or(Graph{});
}

bool Stream::is_capturing() const {
  const std::scoped_lock lock(mutex);
  return captured_.has_value();
}

void Stream::refuse_in_capture(const char* what) const {
  if (is_capturing()) throw Error("code that is being captured may not {}", what);
}

bool Stream::run_to(int64_t position) {
  while (finished_ < position && cause_of_failure.empty()) {
    const Event awaited = queue_.front().awaited;
    if (awaited != nullptr && !awaited->stream->run_to(awaited->position)) return false;
    const Work work = std::move(queue_.front().work);
    queue_.pop_front();
    ++finished_;
    work();
    beat();
  }
  return cause_of_failure.empty();
}

Stream& computing() {
  static Stream stream;
  return stream;
}

Stream& uploading() {
  static Stream stream;
  return stream;
}

Stream& communicating() {
  static Stream stream;
  return stream;
}

bool has_reached(const Event& event) {
  const std::scoped_lock lock(mutex);
  return event->stream->finished_ >= event->position;
}

bool try_to_reach(const Event& event) {
  const std::scoped_lock lock(mutex);
  if (has_reached(event)) return true;
  const Running running;
  return event->stream->run_to(event->position);
}

void reach(const Event& event) {
  if (!try_to_reach(event)) throw Error("the simulated GPU has stopped: {}.", failure());
}

void fail(const std::string& cause) {
  const std::scoped_lock lock(mutex);
  if (cause_of_failure.empty()) cause_of_failure = cause;
}

std::string failure() {
  const std::scoped_lock lock(mutex);
  return cause_of_failure;
}

void reset_streams() {
  const std::scoped_lock lock(mutex);
  for (Stream* stream : {&computing(), &uploading(), &communicating()}) {
    stream->finished_ = stream->queued();
    stream->queue_.clear();
    stream->captured_.reset();
  }
  cause_of_failure.clear();
}

int64_t host_waits() {
  const std::scoped_lock lock(mutex);
  return waits;
}

}  // namespace throng::simulator
