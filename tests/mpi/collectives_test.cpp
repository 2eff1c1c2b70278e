#include <array>
#include <cmath>
#include <thread>

#include "comm/mpi_collectives.hpp"
#include "diagnostics/conformance.hpp"
#include "run/logs/bandwidth.hpp"
#include "support/fixture.hpp"
#include "support/stand_in/stand_in.hpp"

namespace throng::test {
namespace {

using testing::Each;
using testing::IsEmpty;

std::vector<std::string> failed_checks(const BackEnd& back_end) {
  std::vector<std::string> failed;
  for (const Finding& finding : check_collectives(world(), back_end)) {
    if (!finding.fault.empty()) failed.push_back(finding.check + ": " + finding.fault);
  }
  return failed;
}

BackEnd stand_in(Launches launches) {
  return {device(), [launches](const Communicator& ranks) { return make_stand_in_collectives(ranks, launches); }};
}

TEST(Conformance, Mpi) { EXPECT_THAT(failed_checks({device(), make_mpi_collectives}), IsEmpty()); }

TEST(Conformance, Nccl) { EXPECT_THAT(failed_checks(stand_in(Launches::kReturnAtOnce)), IsEmpty()); }

TEST(Conformance, NcclWithLaunchesThatBlock) {
  EXPECT_THAT(failed_checks(stand_in(Launches::kBlockUntilDone)), IsEmpty());
}

TEST(Conformance, FindsABackEndThatLeavesRanksOut) {
  if (world().size() == 1) GTEST_SKIP();
  const auto alone_in_groups = [](const Communicator& ranks) {
    return make_mpi_collectives(&ranks == &world() ? ranks.duplicate() : Communicator::self());
  };
  const std::vector<std::string> failed = failed_checks({device(), alone_in_groups});
  const bool has_company = world().rank() + 2 < world().size() || world().rank() >= 2;
  EXPECT_EQ(failed.size(), has_company ? 1 : 0);
  EXPECT_THAT(failed, Each(testing::StartsWith("several groups at once: element 0")));
}

TEST(StandIn, PoisonsAnOutputUntilItIsWaitedFor) {
  const auto link = make_stand_in_collectives(world(), Launches::kBlockUntilDone);
  const std::vector<float> mine{3};
  const std::vector<float> all(world().size());
  const Ticket ticket = link->all_gather(host_buffer(mine), host_buffer(all));
  link->synchronise();
  EXPECT_THAT(all, Each(testing::IsNan()));
  link->wait(ticket);
  EXPECT_THAT(all, Each(3));
}

TEST(StandIn, ReportsAnInputThatIsReusedTooEarly) {
  const auto link = make_stand_in_collectives(world());
  std::vector<float> mine{3};
  const std::vector<float> all(world().size());
  const Ticket ticket = link->all_gather(host_buffer(mine), host_buffer(all));
  mine[0] = 4;
  EXPECT_THAT([&] { link->wait(ticket); }, fails_with<Error>("input", "before the wait"));
}

TEST(StandIn, BuffersNoSendAndHoldsOtherBackEndsBehindIt) {
  if (world().size() == 1) GTEST_SKIP();
  const auto link = make_stand_in_collectives(world());
  const auto alone = make_stand_in_collectives(Communicator::self());
  const std::vector<int32_t> value{world().rank() + 7};
  const std::vector<int32_t> gathered(1);
  Ticket sent;
  Ticket behind;
  if (world().rank() == 0) {
    sent = link->exchange(std::array{Transfer{Transfer::Direction::kSend, 1, host_buffer(value)}});
    behind = alone->all_gather(host_buffer(value), host_buffer(gathered));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_EQ(unfinished_operations(), 2);
  }
  world().barrier();
  if (world().rank() == 1) {
    link->wait(link->exchange(std::array{Transfer{Transfer::Direction::kReceive, 0, host_buffer(value)}}));
    EXPECT_EQ(value[0], 7);
  }
  link->wait(sent);
  alone->wait(behind);
}

TEST(Nccl, AWaitEndsWithTheErrorWhenTheNetworkFails) {
  const std::vector<float> mine(1);
  const std::vector<float> all(world().size());
  const auto gather = [&] {
    const auto link = make_stand_in_collectives(world());
    break_network();
    link->wait(link->all_gather(host_buffer(mine), host_buffer(all)));
    link->synchronise();
  };
  EXPECT_THAT(gather, fails_with<Error>("network error", "NCCL_DEBUG"));
}

TEST(Nccl, RanksThatDisagreeGetAnError) {
  if (world().size() == 1) GTEST_SKIP();
  const std::vector<float> values(world().rank() + 1);
  const auto reduce = [&] {
    const auto link = make_stand_in_collectives(world());
    link->wait(link->all_reduce(host_buffer(values), Reduction::kSum));
    link->synchronise();
  };
  EXPECT_THAT(reduce, fails_with<Error>("different operations"));
}

TEST(Bandwidth, CountsWhatARingSends) {
  const auto link = make_stand_in_collectives(world());
  const double others = (world().size() - 1.0) / world().size();
  const std::array shares{2 * others, others, others, std::ceil(others)};
  for (size_t i = 0; i < kPatterns.size(); ++i) {
    const Timing timing = time_pattern(kPatterns.at(i), 2400, 2, world(), *link, device());
    EXPECT_EQ(timing.bytes, 2400);
    EXPECT_NEAR(timing.bus_bytes_per_s * timing.seconds, 2400 * shares.at(i), 1e-6);
  }
}

}  // namespace
}  // namespace throng::test
