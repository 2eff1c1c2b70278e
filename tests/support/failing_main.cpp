// Fails in the way that its argument names, for tests/e2e/test_failure.py. The other ranks wait in a collective call.
#include <cstdio>
#include <cstdlib>
#include <new>
#include <string>
#include <thread>

#include "comm/session.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/files.hpp"

namespace throng {
namespace {

struct CollectiveDestructor {
  const Communicator& ranks;
  ~CollectiveDestructor() {
    std::fputs("unwound\n", stderr);
    ranks.barrier();
  }
};

void fail_alone(const std::string& way, const Path& file) {
  if (way == "crash") std::abort();
  const PendingFile pending(file);
  write_file(pending.path(), "half");
  if (way == "memory") throw std::bad_alloc();
  if (way == "unknown") throw 1;
  if (way == "one") throw Error("the disk is on fire");
  std::thread([] {
    set_thread_phase("reading");
    throw InputError("image 5 is damaged");
  }).join();
}

}  // namespace
}  // namespace throng

int main(int argc, char** argv) {
  using namespace throng;
  const Session session;
  require(argc == 3, "the arguments are a way to fail and a file to leave half written");
  const std::string way = argv[1];
  const Communicator world = Communicator::world();
  const CollectiveDestructor guard{world};
  const bool is_last = world.rank() == world.size() - 1;
  if (way == "all") throw InputError("the deck is wrong");
  if (way == "agreed") {
    world.agree([&] {
      if (is_last) throw InputError("the data set is missing");
    });
  }
  enter_step(12);
  enter_phase("head");
  if (is_last) fail_alone(way, argv[2]);
  world.barrier();
}
