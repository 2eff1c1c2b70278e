#include <array>
#include <cmath>

#include "diagnostics/conformance.hpp"
#include "run/logs/bandwidth.hpp"
#include "support/fixture.hpp"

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

TEST(Conformance, TheDevicesBackEnd) {
  const auto make = [](const Communicator& ranks) { return make_collectives(ranks, device()); };
  EXPECT_THAT(failed_checks({device(), make}), IsEmpty());
}

TEST(Conformance, FindsABackEndThatLeavesRanksOut) {
  if (world().size() == 1) GTEST_SKIP();
  const auto alone_in_groups = [](const Communicator& ranks) {
    return make_collectives(&ranks == &world() ? ranks.duplicate() : Communicator::self(), device());
  };
  const std::vector<std::string> failed = failed_checks({device(), alone_in_groups});
  const bool has_company = world().rank() + 2 < world().size() || world().rank() >= 2;
  EXPECT_EQ(failed.size(), has_company ? 1 : 0);
  EXPECT_THAT(failed, Each(testing::StartsWith("several groups at once: element 0")));
}

TEST(Bandwidth, CountsWhatARingSends) {
  const auto link = make_collectives(world(), device());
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
