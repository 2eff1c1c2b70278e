#include <algorithm>
#include <ctime>
#include <map>

#include "app/command.hpp"
#include "core/log.hpp"
#include "core/timer.hpp"
#include "core/units.hpp"
#include "device/device.hpp"
#include "objective/contrastive/trial.hpp"

namespace throng {
namespace {

/// The batch repeats this many pairs in a random order. That takes the objective as long as any other batch, and lets
/// the reference check the loss and every row's gradient in a second.
constexpr int64_t kDistinctPairs = 509;

constexpr double kBoundInFp32 = 1e-4;
constexpr double kBoundInTf32 = 1e-2;

/// Medians over the steps.
struct Timings {
  double step_s = 0;       ///< of the slowest rank
  double processor_s = 0;  ///< of the busiest rank's threads together
  double communication_s = 0;
  double loss = 0;
};

class BenchContrastive final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--batch", batch_, "The global batch").between(2, 1 << 24);
    arguments.add("--dimensions,--dim", dimensions_, "Of an image's embedding, and of a text's").between(2, 65536);
    arguments.add("--loss", loss_, "The objective").one_of({"clip", "siglip"});
    arguments.add("--precision", precision_, "As train.precision").one_of(precision_names());
    arguments.add("--steps", steps_, "Steps to time").at_least(1);
    arguments.add("--warm-up", warm_up_, "Steps before those").at_least(0);
    arguments.add("--tile-images", tile_.images, "The most images in a tile; 0 for what training takes").at_least(0);
    arguments.add("--tile-texts", tile_.texts, "The most texts in a tile; 0 for what training takes").at_least(0);
  }

  Result run(const Context& context) override {
    const Communicator& world = context.world;
    if (batch_ < world.size()) {
      throw InputError("--batch {} leaves some of the {} ranks without a sample. Raise it, or start fewer ranks.",
                       batch_, world.size());
    }
    const ObjectiveKind kind = loss_ == "clip" ? ObjectiveKind::kClip : ObjectiveKind::kSigLip;
    const Deck deck = contrastive_deck(kind, batch_, dimensions_, precision_named(precision_));
    const Layout layout(deck, std::vector<int64_t>(world.size()));
    const ObjectiveCost cost =
        contrastive_spec(deck, tile_)->cost({.deck = deck, .space = context.device.space}, layout, world.rank());
    const int64_t planned = cost.work_bytes + 2 * layout.embedding_rows(world.rank()) * deck.embedding_columns() * 4;
    require_memory(context, planned);

    const auto ranks = make_collectives(world, context.device);
    ContrastiveTrial trial(deck, world, context.device, *ranks, {.tile = tile_});
    const ContrastiveBatch batch = generate_pairs(deck, {.distinct = kDistinctPairs, .scale = 1 / 0.07, .bias = -10});
    trial.load(batch);
    const Timings timings = time_steps(trial, world);
    const ContrastiveErrors errors = trial.errors(batch);

    const bool in_tf32 = context.device.space == Space::kCuda && deck.train.precision != Precision::kFloat32;
    const double bound = in_tf32 ? kBoundInTf32 : kBoundInFp32;
    const bool passed = errors.worst() <= bound;
    const std::vector<int64_t> peaks = world.all_gather(peak_bytes(context.device));
    const std::vector<int64_t> plans = world.all_gather(planned);
    const double gflops = world.all_reduce(cost.scoring_flops, Reduction::kMax) / timings.step_s / 1e9;
    if (!passed) log_info("error: the results are not the reference's. Run `throng selftest` on this set-up.");
    return {{{"seconds_per_step", timings.step_s},
             {"processor_seconds_per_step", timings.processor_s},
             {"communication_seconds_per_step", timings.communication_s},
             {"steps", steps_},
             {"gflops", gflops},
             {"peak_bytes", std::ranges::max(peaks)},
             {"planned_bytes", std::ranges::max(plans)},
             {"rank_peak_bytes", peaks},
             {"rank_planned_bytes", plans},
             {"loss", timings.loss},
             {"errors",
              {{"loss", errors.loss},
               {"embeddings", errors.embeddings},
               {"log_scale", errors.log_scale},
               {"bias", errors.bias}}},
             {"passed", passed}},
            fmt::format("{:.3f} s a step: {:.0f} GFLOP/s a rank; peak {}, of which {} are planned arrays\n"
                        "The loss and the gradients are within {:.1g} of the reference, where {:.1g} is allowed.",
                        timings.step_s, gflops, format_bytes(std::ranges::max(peaks)),
                        format_bytes(std::ranges::max(plans)), errors.worst(), bound),
            passed ? ExitStatus::kDone : ExitStatus::kFailure};
  }

 private:
  Timings time_steps(ContrastiveTrial& trial, const Communicator& world) const {
    std::vector<double> step_s;
    std::vector<double> processor_s;
    std::vector<double> communication_s;
    double loss = 0;
    for (int64_t step = -warm_up_; step < steps_; ++step) {
      world.barrier();
      const Stopwatch clock;
      const std::clock_t ticks_before = std::clock();
      loss = trial.step().front();
      const double seconds = clock.seconds();
      const auto ticks = static_cast<double>(std::clock() - ticks_before);
      std::map<std::string, double> phases = trial.clock().lap();
      if (step < 0) continue;
      step_s.push_back(world.all_reduce(seconds, Reduction::kMax));
      processor_s.push_back(world.all_reduce(ticks / CLOCKS_PER_SEC, Reduction::kMax));
      communication_s.push_back(world.all_reduce(phases["communication"], Reduction::kMax));
    }
    return {median(step_s), median(processor_s), median(communication_s), loss};
  }

  static void require_memory(const Context& context, int64_t bytes) {
    const Communicator node = context.world.node();
    const int64_t needed = context.device.space == Space::kHost ? node.all_reduce(bytes, Reduction::kSum) : bytes;
    context.world.agree([&] {
      if (needed <= memory_limit_bytes(context.device)) return;
      throw InputError("this batch needs {}, and there is {}. Lower --batch, or use more devices.",
                       format_bytes(needed), format_bytes(memory_limit_bytes(context.device)));
    });
  }

  int64_t batch_ = 8192;
  int64_t dimensions_ = 512;
  std::string loss_ = "clip";
  std::string precision_ = "fp32";
  int64_t steps_ = 3;
  int64_t warm_up_ = 1;
  TileLimits tile_;
};

const Registration<BenchContrastive> kBenchContrastive(
    {"bench contrastive", "Time CLIP's or SigLIP's loss with its gradients, and check them against the reference",
     "throng bench contrastive --batch 8192 --dimensions 512 --loss clip"});

}  // namespace
}  // namespace throng
