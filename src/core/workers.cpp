#include "core/workers.hpp"

#include <utility>

#include "core/activity.hpp"

namespace throng {

Workers::Workers(int threads, const char* phase) {
  threads_.reserve(threads);
  for (int worker = 0; worker < threads; ++worker)
    threads_.emplace_back(std::bind_front(&Workers::serve, this), worker, phase);
}

void Workers::start(int64_t count, Task task) {
  {
    const std::scoped_lock lock(mutex_);
    task_ = std::move(task);
    count_ = count;
    next_ = 0;
    busy_ = size();
    ++starts_;
  }
  started_.notify_all();
}

void Workers::wait() {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [this] { return busy_ == 0; });
}

void Workers::run(int64_t count, Task task) {
  start(count, std::move(task));
  wait();
}

void Workers::serve(const std::stop_token& stop, int worker, const char* phase) {
  set_thread_phase(phase);
  std::unique_lock lock(mutex_);
  for (int64_t done = 0;; ++done) {
    if (!started_.wait(lock, stop, [&] { return starts_ > done; })) return;
    lock.unlock();
    for (int64_t index = next_++; index < count_; index = next_++) task_(index, worker);
    lock.lock();
    if (--busy_ == 0) finished_.notify_one();
  }
}

}  // namespace throng
