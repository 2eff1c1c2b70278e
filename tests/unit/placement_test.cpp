#include "diagnostics/placement.hpp"

#include <thread>

#include "core/timer.hpp"
#include "device/device_timer.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// Two hosts of 64 cores with `ranks` each, of which every one sees `visible` GPUs.
std::vector<RankPlace> cluster(int ranks, int visible, int threads = 8) {
  std::vector<RankPlace> places;
  for (const char* host : {"a", "b"}) {
    for (int rank = 0; rank < ranks; ++rank) {
      const GpuPlace gpu{fmt::format("0000:0{}:00.0", visible == 1 ? rank : rank % std::max(1, visible)), visible,
                         visible - 1};
      places.push_back({host, "", threads, 64, visible > 0 ? gpu : GpuPlace{}});
    }
  }
  return places;
}

TEST(Placement, ASoundClusterGetsNoWarning) {
  EXPECT_THAT(placement_warnings(cluster(4, 4), {200e9, 20e9}), IsEmpty());
  EXPECT_THAT(placement_warnings(cluster(4, 1), {200e9, 20e9}), IsEmpty());
  EXPECT_THAT(placement_warnings(cluster(1, 1), {std::nullopt, 20e9}), IsEmpty());
  EXPECT_THAT(placement_warnings(cluster(64, 0, 1), {3e9, 10e9}), IsEmpty());
}

TEST(Placement, ASlowNetworkSuggestsSockets) {
  EXPECT_THAT(placement_warnings(cluster(4, 4), {200e9, 1.2e9}), ElementsAre(HasSubstr("NET/Socket")));
  EXPECT_THAT(placement_warnings(cluster(4, 0), {3e9, 1.2e9}), ElementsAre(HasSubstr("OMPI_MCA_btl")));
}

TEST(Placement, ASlowHostSuggestsHiddenPeers) {
  EXPECT_THAT(placement_warnings(cluster(4, 1), {9e9, 20e9}), ElementsAre(HasSubstr("hiding NVLink peers")));
  EXPECT_THAT(placement_warnings(cluster(4, 4), {9e9, 20e9}), ElementsAre(HasSubstr("nvidia-smi topo")));
}

TEST(Placement, IdleGpusAndScarceCoresAreNamed) {
  EXPECT_THAT(placement_warnings(cluster(2, 4), {200e9, 20e9}), ElementsAre(HasSubstr("4 GPUs for this job and 2")));
  EXPECT_THAT(placement_warnings(cluster(4, 4, 1), {200e9, 20e9}), ElementsAre(HasSubstr("--cpus-per-task")));
  EXPECT_THAT(placement_warnings(cluster(4, 0, 64), {3e9, 20e9}), ElementsAre(HasSubstr("256 threads on 64 cores")));
}

TEST(Placement, NoTwoRanksShareAGpu) {
  for (const int visible : {0, 1, 4, 8}) EXPECT_NO_THROW(require_own_gpus(cluster(4, visible)));
  EXPECT_THAT([] { require_own_gpus(cluster(4, 2)); }, fails_with("ranks 0 and 2", "0000:00:00.0 on a"));
}

TEST(PhaseClock, CountsEachStretchOnceAndNothingBetweenALapAndTheNextPhase) {
  SKIP_UNLESS_ON_CPU("a GPU's clock times its own work, and not the host's pauses");
  const auto pause = [] { std::this_thread::sleep_for(std::chrono::milliseconds(5)); };
  PhaseClock clock(device());
  for (int lap = 0; lap < 2; ++lap) {
    const Stopwatch all;
    for (const char* phase : {"forward", "head", "forward"}) {
      clock.enter(phase);
      pause();
    }
    const std::map<std::string, double> seconds = clock.lap();
    ASSERT_THAT(seconds,
                ElementsAre(testing::Pair("forward", testing::Ge(0.01)), testing::Pair("head", testing::Ge(0.005))));
    EXPECT_LE(seconds.at("forward") + seconds.at("head"), all.seconds());
    pause();
  }
}

}  // namespace
}  // namespace throng::test
