// BatchNorm in a GPU's shape, within whole networks: its results, grids, launches and memory, and its timing.
#include <set>

#include "comm/simulated/nccl.hpp"
#include "core/launches.hpp"
#include "kernels/network/batch_norm.hpp"
#include "simulator/memory.hpp"
#include "support/decks.hpp"
#include "support/network_trial.hpp"
#include "support/simulated_gpu.hpp"
#include "tower/native/norm_timing.hpp"

namespace throng::test {
namespace {

using testing::HasSubstr;

constexpr int kH100Multiprocessors = 132;

TEST(GpuNorm, FillsAnH100WithWideLoadsAtEachOfIr100sShapes) {
  const Network network = describe_network(architecture_defaults("iresnet100"), {});
  std::set<std::pair<int64_t, int64_t>> shapes;
  for (const Layer& layer : network.layers) {
    if (layer.kind != LayerKind::kBatchNorm) continue;
    shapes.emplace(layer.shape.pixels(), layer.shape.channels);
    const Buffer x{.type = layer.fp32 ? DType::kFloat32 : DType::kBFloat16,
                   .rows = 128 * layer.shape.pixels(),
                   .columns = layer.shape.channels,
                   .space = Space::kCuda};
    SCOPED_TRACE(testing::Message() << x.rows << " x " << x.columns);
    for (const kernels::NormGrid& grid : kernels::norm_grids(x, kH100Multiprocessors)) {
      EXPECT_EQ(grid.bytes_per_load, 16);
      EXPECT_GE(grid.resident_blocks, 2 * kH100Multiprocessors);
      EXPECT_LE(grid.blocks, grid.resident_blocks) << "a second wave would leave most of the card idle";
      EXPECT_EQ(grid.busy_threads, grid.blocks * 256);
      // The embeddings are too few to fill the card, so each of their loads has a thread.
      const bool is_embedding = layer.shape.pixels() == 1;
      EXPECT_GE(grid.busy_threads, is_embedding ? x.bytes() / 16 : grid.resident_blocks * 256 * 98 / 100);
    }
  }
  EXPECT_EQ(shapes.size(), 9);
}

class SimulatedNorm : public testing::Test, protected SimulatedGpu {
 protected:
  Buffer array(DType type, int64_t rows, int64_t columns = 1) {
    return arrays_.emplace_back(device, type, rows, columns);
  }

 private:
  std::vector<Array> arrays_;
};

template <class Work>
int64_t launches_of(const Work& work) {
  const int64_t before = launches_so_far();
  work();
  return launches_so_far() - before;
}

TEST_F(SimulatedNorm, TakesThreeLaunchesADirectionAndTwoInARowTakeFive) {
  constexpr int64_t kRows = 40;
  for (const int64_t channels : {64, 7}) {
    const auto matrix = [&] { return array(DType::kBFloat16, kRows, channels); };
    const kernels::Norm norm{.x = matrix(),
                             .moments = array(DType::kFloat32, 2, channels),
                             .scratch = array(DType::kFloat32, kernels::norm_scratch_size(channels, device.space))};
    const Buffer sums = array(DType::kFloat64, 2, channels);
    const kernels::BatchSums batch{sums, kRows, {array(DType::kFloat32, channels), array(DType::kFloat32, channels)}};
    const Buffer out = matrix();
    const int64_t waits = simulator::host_waits();
    const auto forward = [&](bool two) {
      kernels::sum_moments(norm, sums);
      if (two) kernels::normalise_by_batch(norm, batch, 1e-5, {.out = out, .sums = sums});
      kernels::normalise_by_batch(norm, batch, 1e-5, {.out = out});
    };
    const auto backward = [&](bool two) {
      kernels::sum_norm_gradients(norm, out, sums, {});
      if (two) kernels::norm_input_gradient(norm, out, sums, kRows, {.out = out, .earlier = norm});
      kernels::norm_input_gradient(norm, out, sums, kRows, {.out = out});
    };
    const int64_t of_two = channels == 64 ? 5 : 6;  // only wide passes take a neighbour's sums
    EXPECT_EQ(launches_of([&] { forward(false); }), 3);
    EXPECT_EQ(launches_of([&] { backward(false); }), 3);
    EXPECT_EQ(launches_of([&] { forward(true); }), of_two);
    EXPECT_EQ(launches_of([&] { backward(true); }), of_two);
    EXPECT_EQ(launches_of([&] { kernels::normalise_by_running(norm, batch.total, 1e-5, {.out = out}); }), 1);
    EXPECT_EQ(simulator::host_waits(), waits);
  }
}

/// Its first stage has too odd a width for wide loads.
Deck small_deck(std::vector<std::string> keys = {}) {
  keys.insert(keys.begin(), {"data.size=16", "backbone.embedding=16", "backbone.widths=[5,24]", "backbone.depths=[2,2]",
                             "train.batch=8"});
  return deck_with(keys);
}

Network network_of(const Deck& deck) { return describe_network(deck.backbone, deck.data.framing); }

/// The output, all gradients and all batch statistics.
std::vector<float> results_of(const Network& network, const Method& method, const Device& on) {
  NetworkTrial trial(network, method, 8, on);
  for (const Layer& layer : network.layers) {  // a slope of 1 leaves no kink for a rounding to cross
    if (layer.kind == LayerKind::kPRelu) trial.set(layer.weight, std::vector<float>(layer.shape.channels, 1));
  }
  std::vector<float> all = trial.forward();
  trial.backward(sixteenths(std::ssize(all), Random(1, "gradient")));
  for (int entry = 0; entry < std::ssize(network.entries); ++entry) {
    const Entry::Role role = network.entries[entry].role;
    if (role != Entry::Role::kTrained && role != Entry::Role::kStatistic) continue;
    const std::vector<float> total = trial.total(entry);
    all.insert(all.end(), total.begin(), total.end());
  }
  return all;
}

TEST_F(SimulatedNorm, NormsInARowFollowTheStockOperatorsAndRecomputingChangesNoBit) {
  for (const char* arch : {"backbone.arch=iresnet", "backbone.arch=adaface_ir"}) {
    SCOPED_TRACE(arch);
    const Network network = network_of(small_deck({arch}));
    EXPECT_EQ(std::ranges::count(compile(network, {.space = Space::kCuda}).nodes, true, &Node::follows_norm),
              arch == std::string("backbone.arch=iresnet") ? 5 : 3);
    const std::vector<float> fused = results_of(network, {}, device);
    EXPECT_LT(relative_distance(fused, results_of(network, {.fused = false}, device)), 2e-5);
    EXPECT_EQ(results_of(network, {.recompute = true}, device), fused);
  }
}

TEST_F(SimulatedNorm, ThePlanKnowsWhatAForwardPassKeeps) {
  for (const char* choice : {"backbone.operators=fused", "backbone.operators=stock", "backbone.recompute=true"}) {
    const Deck deck = small_deck({"backbone.widths=[64,64]", "train.batch=64", "backbone.operators=fused", choice});
    const Network network = network_of(deck);
    NetworkTrial trial(network, choose_method(deck.backbone, deck.train.precision, device.space), 64, device);
    const int64_t before = simulator::Memory::instance().bytes_in_use();
    trial.forward();
    const auto held = static_cast<double>(simulator::Memory::instance().bytes_in_use() - before);
    EXPECT_NEAR(NativeSpec(network).cost(deck, device.space).activation_bytes / held, 1, 0.02) << choice;
  }
}

TEST_F(SimulatedNorm, TheTimingRunsEachOfTheNetworksNormsAndNoProduct) {
  const Network network = network_of(small_deck());
  int64_t norms = 0;
  int64_t elements = 0;
  for (const Layer& layer : network.layers) {
    if (layer.kind != LayerKind::kBatchNorm) continue;
    ++norms;
    elements += 8 * layer.shape.size();
  }
  for (const bool fused : {false, true}) {
    NormTiming timing;
    const int64_t launches =
        launches_of([&] { timing = time_norms(network, {.space = device.space, .fused = fused}, device, 8); });
    EXPECT_EQ(timing.elements, elements);
    EXPECT_GT(timing.seconds, 0);
    if (fused) EXPECT_NEAR(launches / (4.0 * norms), 6, 0.5) << "in each of four rounds";
  }
}

TEST_F(SimulatedNorm, TheChoiceIsPrintedWithItsKey) {
  const auto ranks = make_simulated_collectives(Communicator::self(), device, NcclLaunches::kReturnAtOnce);
  const Deck deck = small_deck();
  testing::internal::CaptureStderr();
  const bool fused = fused_norms_are_faster(network_of(deck), {.space = device.space}, device, 8, *ranks);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr(fmt::format("using backbone.operators = \"{}\"", fused ? "fused" : "stock")));
}

}  // namespace
}  // namespace throng::test
