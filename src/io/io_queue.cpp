#include "io/io_queue.hpp"

#include "comm/session.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"

namespace throng {

IoQueue::IoQueue() : IoQueue(mpi_allows_threads()) {}

IoQueue::IoQueue(bool threaded) {
  if (threaded) thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
}

void IoQueue::Job::run() {
  set_thread_phase(phase);
  try {
    work();
    done.set_value();
  } catch (const AgreedError&) {
    done.set_exception(std::current_exception());
  }
  set_thread_phase(nullptr);
}

std::future<void> IoQueue::submit(const char* phase, std::function<void()> job) {
  Job entry{phase, std::move(job), {}};
  std::future<void> done = entry.done.get_future();
  if (!thread_.joinable()) {
    entry.run();
    return done;
  }
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(entry));
  }
  changed_.notify_one();
  return done;
}

void IoQueue::serve(const std::stop_token& stop) {
  for (;;) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait(lock, stop, [this] { return !jobs_.empty(); })) return;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job.run();
  }
}

}  // namespace throng
