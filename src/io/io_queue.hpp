// Parallel HDF5 is not thread-safe, and a mutex around collective calls can deadlock across ranks. So while anything
// runs in the background, every HDF5 call of a rank is a job of its one IoQueue.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace throng {

/// Runs jobs in the order given, on one thread; without MPI_THREAD_MULTIPLE, inside submit(). A job that involves
/// other ranks comes from the main thread, at a point that is the same on every rank, and communicates only on a
/// Communicator kept for jobs. Any thread may submit one that involves no other rank.
class IoQueue {
 public:
  IoQueue();
  explicit IoQueue(bool threaded);

  /// An AgreedError comes back through the future. Any other error aborts all ranks, naming `phase` (a literal).
  std::future<void> submit(const char* phase, std::function<void()> job);
  void run(const char* phase, std::function<void()> job) { submit(phase, std::move(job)).get(); }

 private:
  struct Job {
    const char* phase;
    std::function<void()> work;
    std::promise<void> done;

    void run();
  };

  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Job> jobs_;
  std::jthread thread_;  ///< last, so that its destructor finishes the queued jobs while the rest still exists
};

}  // namespace throng
