// The real NCCL back end on the simulated GPU, and the faults that this catches.
#include <array>
#include <thread>

#include "comm/mpi.hpp"
#include "comm/simulated/nccl.hpp"
#include "device/array.hpp"
#include "diagnostics/conformance.hpp"
#include "simulator/stream.hpp"
#include "support/fixture.hpp"
#include "support/simulated_gpu.hpp"

namespace throng::test {
namespace {

using testing::Each;

class SimulatedNccl : public testing::Test, protected SimulatedGpu {
 protected:
  Array mine = to_device(device, std::vector<float>{3});
  Array all{device, DType::kFloat32, world().size()};
};

TEST_F(SimulatedNccl, Conforms) {
  for (const NcclLaunches launches : {NcclLaunches::kReturnAtOnce, NcclLaunches::kBlockUntilDone}) {
    const auto make = [&](const Communicator& ranks) { return make_simulated_collectives(ranks, device, launches); };
    for (const Finding& finding : check_collectives(world(), {device, make}))
      EXPECT_EQ(finding.fault, "") << finding.check;
  }
}

TEST_F(SimulatedNccl, AnOutputIsPoisonUntilItIsWaitedFor) {
  const auto link = make_collectives(world(), device);
  const Ticket ticket = link->all_gather(mine, all);
  link->synchronise();
  EXPECT_THAT(to_vector<float>(all), Each(testing::IsNan()));
  link->wait(ticket);
  EXPECT_THAT(to_vector<float>(all), Each(3));
}

TEST_F(SimulatedNccl, AnInputThatIsReusedTooEarlyIsAnError) {
  const auto gather = [&] {
    const auto link = make_collectives(world(), device);
    const Ticket ticket = link->all_gather(mine, all);
    fill(mine, 4);
    link->wait(ticket);
    link->synchronise();
  };
  EXPECT_THAT(gather, fails_with<Error>("input", "before the wait"));
}

TEST_F(SimulatedNccl, NoSendIsBufferedAndOtherBackEndsQueueBehindIt) {
  if (world().size() == 1) GTEST_SKIP();
  const auto link = make_collectives(world(), device);
  const auto alone = make_collectives(Communicator::self(), device);
  const Buffer first = all.first(1);
  MPI_Request finished = MPI_REQUEST_NULL;
  if (world().rank() == 0) {
    const Ticket sent = link->exchange(std::array{Transfer{Transfer::Direction::kSend, 1, mine}});
    alone->wait(alone->all_gather(mine, first));
    alone->synchronise();
    link->wait(sent);
  }
  MPI_Ibarrier(mpi_handle(world()), &finished);
  if (world().rank() == 1) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    int is_done = 0;
    for (int poll = 0; poll < 100 && is_done == 0; ++poll) MPI_Test(&finished, &is_done, MPI_STATUS_IGNORE);
    EXPECT_EQ(is_done, 0) << "rank 0 got past its send";
    link->wait(link->exchange(std::array{Transfer{Transfer::Direction::kReceive, 0, first}}));
    EXPECT_EQ(to_vector<float>(first)[0], 3);
  }
  MPI_Wait(&finished, MPI_STATUS_IGNORE);
}

TEST_F(SimulatedNccl, AWaitEndsWithTheErrorWhenTheNetworkFails) {
  const auto gather = [&] {
    const auto link = make_collectives(world(), device);
    simulator::fail("the network is broken");
    link->wait(link->all_gather(mine, all));
    link->synchronise();
  };
  EXPECT_THAT(gather, fails_with<Error>("the network is broken", "NCCL_DEBUG"));
}

TEST_F(SimulatedNccl, RanksThatDisagreeGetAnError) {
  if (world().size() == 1) GTEST_SKIP();
  const auto reduce = [&] {
    const auto link = make_collectives(world(), device);
    link->wait(link->all_reduce(all.first(world().rank() + 1), Reduction::kSum));
    link->synchronise();
  };
  EXPECT_THAT(reduce, fails_with<Error>("different operations"));
}

}  // namespace
}  // namespace throng::test
