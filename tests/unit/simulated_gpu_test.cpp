// Faults that a CPU forgives and a GPU does not, planted one at a time on the simulated GPU.
#include "support/simulated_gpu.hpp"

#include "data/load/batch_decoder.hpp"
#include "data/load/device_feed.hpp"
#include "device/product.hpp"
#include "device/step_graphs.hpp"
#include "device/step_inputs.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

using testing::ElementsAre;

class Simulated : public testing::Test, protected SimulatedGpu {
 protected:
  Array values = to_device(device, std::vector<float>{1, 2});
  Array staged = Array::staging(device, DType::kFloat32, 2);
};

float first_of(const Buffer& buffer) { return *static_cast<volatile float*>(buffer.data); }

TEST_F(Simulated, AHostReadOfDeviceMemoryIsCaught) {
  EXPECT_THAT(to_vector<float>(values), ElementsAre(1, 2));
  EXPECT_DEATH(first_of(values), "host code touched the GPU's memory");
}

TEST_F(Simulated, AMissingWaitIsCaught) {
  queue_copy(values, staged);
  EXPECT_DEATH(first_of(staged), "before a queued copy into it had run");
  DeviceMark(device).wait();
  EXPECT_EQ(first_of(staged), 1);
}

TEST_F(Simulated, AMissingWaitOnPartOfAPageReadsNaNs) {
  queue_copy(values.first(1), staged.slice({1, 2}));
  EXPECT_EQ(first_of(staged), 0);
  EXPECT_THAT(first_of(staged.slice({1, 2})), testing::IsNan());
}

TEST_F(Simulated, AnEarlyReuseOfStagingMemoryIsCaught) {
  copy(staged, values);
  staged.as<float>()[1] = 5;
  EXPECT_THAT([&] { DeviceMark(device).wait(); }, fails_with<Error>("staging memory must not be rewritten"));
}

TEST_F(Simulated, AnOperatorOnHostMemoryIsRefused) {
  const std::vector<float> on_host{1, 2};
  const Array out(device, DType::kFloat32, 1);
  EXPECT_ANY_THROW(multiply(transposed(values), host_buffer(on_host), out));
}

TEST_F(Simulated, WorkRunsInOrderAndOnlyAsFarAsAWaitDemands) {
  std::vector<int> ran;
  simulator::launch([&] { ran.push_back(1); });
  simulator::launch([&] { ran.push_back(2); });
  const DeviceMark mark(device);
  simulator::launch([&] { ran.push_back(3); });
  EXPECT_FALSE(mark.reached());
  EXPECT_THAT(ran, ElementsAre());
  mark.wait();
  EXPECT_THAT(ran, ElementsAre(1, 2));
}

TEST_F(Simulated, AGraphKeepsItsArgumentsButReadsTheStepsInputs) {
  StepGraphs graphs(device, /*enabled=*/true);
  DeviceValues<int64_t> inputs(device);
  std::vector<int64_t> baked;
  std::vector<int64_t> read;
  int host_actions = 0;
  for (int64_t step = 1; step <= 4; ++step) {
    inputs.set(step);
    graphs.run(StepGraphs::kBeforeWait, [&] {
      simulator::launch([&baked, step] { baked.push_back(step); });
      outside_graphs([&host_actions] { ++host_actions; });
      simulator::launch([&read, now = inputs.on_device()] { read.push_back(*now); });
    });
  }
  DeviceMark(device).wait();
  EXPECT_THAT(baked, ElementsAre(1, 2, 2, 2));
  EXPECT_THAT(read, ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(host_actions, 4);
}

TEST_F(Simulated, ACaptureThatFailsWarnsAndGoesOnPlainly) {
  StepGraphs graphs(device, /*enabled=*/true);
  int kernels = 0;
  int host_actions = 0;
  testing::internal::CaptureStderr();
  for (int step = 1; step <= 3; ++step) {
    graphs.run(StepGraphs::kBeforeWait, [&] {
      simulator::launch([&kernels] { ++kernels; });
      outside_graphs([&host_actions] { ++host_actions; });
      to_vector<float>(values);  // it waits
    });
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::MatchesRegex("warning: [^\n]*cannot capture[^\n]*\n"));
  EXPECT_FALSE(graphs.replays());
  EXPECT_EQ(kernels, 3);
  EXPECT_EQ(host_actions, 3);
}

TEST_F(Simulated, TheFeedQueuesTheNextBatchsCopyBeforeThisOneComputes) {
  // As the loader does, the source overwrites a batch as soon as it is asked for the next.
  const std::array<Array, 2> slots{staged, Array::staging(device, DType::kFloat32, 2)};
  std::vector<int64_t> label(1);
  int64_t made = 0;
  const auto source = [&] {
    label[0] = ++made;
    fill(slots.at(made % 2), static_cast<double>(made));
    fill(slots.at(1 - made % 2), -1);
    return Batch{{{kPixels, slots.at(made % 2)}, {kLabel, host_buffer(label)}}, host_buffer(label)};
  };
  DeviceFeed feed(source, 3, device);
  for (int64_t step = 1; step <= 3; ++step) {
    const Batch batch = feed.next();
    EXPECT_EQ(made, std::min<int64_t>(step + 1, 3));
    EXPECT_EQ(batch[kPixels].space, Space::kCuda);
    EXPECT_THAT(to_vector<float>(batch[kPixels]), ElementsAre(step, step));
    EXPECT_EQ(*batch[kLabel].as<int64_t>(), step);
  }
}

TEST(DecodingThreads, LeaveACoreToTheThreadThatLaunches) {
  EXPECT_EQ(decoding_threads({.space = Space::kCuda, .threads = 8}), 7);
  EXPECT_EQ(decoding_threads({.space = Space::kCuda, .threads = 1}), 1);
  EXPECT_EQ(decoding_threads({.space = Space::kHost, .threads = 8}), 8);
}

}  // namespace
}  // namespace throng::test
