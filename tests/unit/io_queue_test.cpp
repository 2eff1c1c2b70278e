#include "io/io_queue.hpp"

#include <numeric>

#include "core/activity.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

class IoQueueTest : public testing::TestWithParam<bool> {};

TEST_P(IoQueueTest, RunsJobsInOrderAndFinishesThemBeforeItEnds) {
  std::vector<int> order;
  {
    IoQueue queue(GetParam());
    for (int job = 0; job < 100; ++job) queue.submit("reading", [&order, job] { order.push_back(job); });
  }
  std::vector<int> expected(100);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(order, expected);
}

TEST_P(IoQueueTest, NamesThePhaseOnlyDuringTheJob) {
  IoQueue queue(GetParam());
  enter_phase("forward");
  std::string phase;
  std::thread::id thread;
  queue.run("reading", [&] {
    phase = current_activity().phase;
    thread = std::this_thread::get_id();
  });
  EXPECT_EQ(phase, "reading");
  EXPECT_STREQ(current_activity().phase, "forward");
  EXPECT_EQ(thread != std::this_thread::get_id(), GetParam());
}

TEST_P(IoQueueTest, HandsBackAnAgreedErrorAndGoesOn) {
  IoQueue queue(GetParam());
  const auto fail = [] { throw AgreedError("no space", ExitStatus::kFailure); };
  EXPECT_THAT([&] { queue.run("checkpoint", fail); }, test::fails_with<AgreedError>("no space"));
  bool ran = false;
  queue.run("reading", [&] { ran = true; });
  EXPECT_TRUE(ran);
}

INSTANTIATE_TEST_SUITE_P(InlineAndThreaded, IoQueueTest, testing::Bool());

}  // namespace
}  // namespace throng
