#include "comm/watchdog.hpp"

#include <future>

#include "support/fixture.hpp"

namespace throng {
namespace {

using testing::HasSubstr;
using testing::Optional;
using testing::StartsWith;

constexpr double kTimeout_s = 10;

Heartbeats waiting_ranks(int64_t pulse) {
  Heartbeats beats;
  for (int rank = 0; rank < 3; ++rank) {
    beats[rank] = {rank, fmt::format("node{}", rank), 40, "communication", pulse, 10, kTimeout_s};
  }
  return beats;
}

TEST(Heartbeats, AreReadBackPastAnUnwrittenLine) {
  const Path folder = test::scratch_folder();
  write_heartbeat(folder / "a", 2, {5, "node07", 4530, "two words", 9, 1.5, 300});
  write_heartbeat(folder / "b", 0, {.rank = 6, .host = "node08", .phase = "start-up"});
  const Heartbeats beats = read_heartbeats(folder);
  ASSERT_EQ(beats.size(), 2);
  EXPECT_THAT(beats.at(5), testing::FieldsAre(5, "node07", 4530, "two words", 9, 1.5, 300));
}

TEST(Stall, IsBlamedOnTheRankWhosePulseStopped) {
  Heartbeats now = waiting_ranks(8);
  now[1] = {1, "node1", 40, "backward", 4, 0, kTimeout_s};
  EXPECT_EQ(explain_stall(waiting_ranks(4), now, kTimeout_s), "rank 1 (node1), step 40, backward: stopped responding.");
  now[1].phase = kFinishedPhase;
  EXPECT_THAT(explain_stall(waiting_ranks(4), now, kTimeout_s), Optional(HasSubstr("alive")));
}

TEST(Stall, AmongLiveRanksIsBlamedOnTheOneIdleLongest) {
  Heartbeats now = waiting_ranks(8);
  now[2].phase = "reading";
  now[2].idle_s = 11;
  EXPECT_EQ(
      explain_stall(waiting_ranks(4), now, kTimeout_s),
      "rank 2 (node2), step 40, reading: alive, but stuck the longest (other ranks: 2 at step 40, communication).");
}

TEST(Stall, IsNoneWhileAnotherRankEvaluates) {
  Heartbeats now = waiting_ranks(8);
  now[0] = {0, "node0", 40, "evaluation", 8, 59, 60};
  EXPECT_EQ(explain_stall(waiting_ranks(4), now, kTimeout_s), std::nullopt);
  now[0].idle_s = 60;
  EXPECT_THAT(explain_stall(waiting_ranks(4), now, kTimeout_s),
              Optional(StartsWith("rank 0 (node0), step 40, evaluation")));
}

TEST(Stall, IsBlamedOnTheFilesIfNoPulseArrives) {
  EXPECT_THAT(explain_stall(waiting_ranks(4), waiting_ranks(4), kTimeout_s), Optional(HasSubstr("file system")));
}

TEST(Watchdog, SparesSlowPhasesAndThenNamesTheStalledOne) {
  std::promise<std::string> stall;
  std::future<std::string> message = stall.get_future();
  enter_step(1);
  enter_phase("forward");
  const Watchdog watchdog({.timeout_s = 0.5, .slow_factor = 1e4}, test::world(), test::scratch_folder(),
                          [&](const std::string& text) { stall.set_value(text); });
  const auto longer_than_the_timeout = std::chrono::milliseconds(800);
  EXPECT_EQ(message.wait_for(longer_than_the_timeout), std::future_status::timeout) << "in the first step";
  enter_step(2);
  enter_phase("checkpoint");
  EXPECT_EQ(message.wait_for(longer_than_the_timeout), std::future_status::timeout) << "in a checkpoint";
  enter_phase("head");
  ASSERT_EQ(message.wait_for(std::chrono::minutes(5)), std::future_status::ready);
  EXPECT_THAT(message.get(), testing::AllOf(StartsWith("rank 0 ("), HasSubstr("step 2, head")));
  enter_step(0);
}

}  // namespace
}  // namespace throng
