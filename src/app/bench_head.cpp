#include <algorithm>
#include <map>

#include "app/command.hpp"
#include "app/plain_products.hpp"
#include "app/tf32_choice.hpp"
#include "core/random.hpp"
#include "core/timer.hpp"
#include "core/units.hpp"
#include "device/device.hpp"
#include "device/device_timer.hpp"
#include "device/tf32.hpp"
#include "objective/classes/sharded_head.hpp"

namespace throng {
namespace {

class BenchHead final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--classes", classes_, "Classes, over all ranks").between(1, 2e9);
    arguments.add("--batch", batch_, "The global batch").between(2, 1 << 20);
    arguments.add("--dim", dimensions_, "The embedding's dimensions").between(1, 65536);
    arguments.add("--rate", rate_, "The share of the classes that a step samples").between(1e-9, 1);
    arguments.add("--precision", precision_, "Of the products").one_of(precision_names_with_tf32());
    arguments.add("--steps", steps_, "Whole steps to time, after one that warms up").at_least(1);
    arguments.add("overrides", overrides_, "Other keys of a deck, as in head.state=bf16");
  }

  Result run(const Context& context) override {
    if (precision_ == "tf32" && !all_have_tf32(context, precision_)) precision_ = "fp32";
    const Tf32Scope tf32(precision_ == "tf32");
    const Deck deck = make_deck();
    const Communicator& world = context.world;
    const HeadShape shape(deck, {classes_, world.rank(), world.size(), batch_, 1, context.device.space});
    require_memory(context, shape.state_bytes() + shape.work_bytes());
    const auto ranks = make_collectives(world, context.device);
    StepInputs inputs(context.device);
    ShardedHead head(deck, shape, context.device, *ranks, inputs);
    PlainProducts products(context.device, shape.compute, shape.rows(), shape.width, *ranks);
    const Array embeddings = random_matrix(context.device, DType::kFloat32, batch_, dimensions_);
    const Array gradient(context.device, DType::kFloat32, batch_, dimensions_);
    std::vector<int64_t> labels(batch_);
    std::vector<double> seconds;
    PhaseClock phases(context.device);
    std::map<std::string, std::vector<double>> phase_seconds;
    for (int64_t step = 0; step <= steps_; ++step) {
      for (int64_t i = 0; i < batch_; ++i) labels[i] = Random(1, "labels", step).below(i, classes_);
      world.barrier();
      const Stopwatch clock;
      phases.enter("sampling");
      inputs.set({.step = step + 1, .lr = 0.1});
      head.begin_step(labels);
      phases.enter("softmax");
      head.score(0, embeddings, gradient);
      phases.enter("communication");
      ranks->wait(ranks->all_reduce(gradient, Reduction::kSum));
      ranks->synchronise();
      phases.enter("update");
      head.update();
      phases.enter("waiting");
      ranks->synchronise();
      const std::map<std::string, double> of_step = phases.lap();
      if (step == 0) continue;
      seconds.push_back(world.all_reduce(clock.seconds(), Reduction::kMax));
      for (const auto& [phase, taken] : of_step) phase_seconds[phase].push_back(taken);
      products.time_once();  // between the steps, so that both meet the same machine
    }
    const double step_s = median(seconds);
    const int64_t centres = shape.picks * shape.sub_centres;
    const double rate = 6.0 * static_cast<double>(batch_ * centres * dimensions_) / step_s / world.size();
    const double share = rate / products.operations_per_s();
    const int64_t peak = world.all_reduce(peak_bytes(context.device), Reduction::kMax);
    Result result{{{"seconds_per_step", step_s},
                   {"peak_bytes", peak},
                   {"steps", steps_},
                   {"loss", head.report().loss},
                   {"sampled_classes", shape.picks},
                   {"sub_centres", shape.sub_centres},
                   {"gflops", rate / 1e9},
                   {"product_gflops", products.operations_per_s() / 1e9},
                   {"share_of_product", share}},
                  fmt::format("{:.3f} s a step: {:.0f} GFLOP/s a rank, {:.0f}% of the plain product's {:.0f}; peak {}",
                              step_s, rate / 1e9, 100 * share, products.operations_per_s() / 1e9, format_bytes(peak))};
    for (const char* phase : {"sampling", "softmax", "communication", "update"}) {
      result.json["seconds"][phase] = median(phase_seconds[phase]);
      result.text += fmt::format("\n  {:<14}{:.4f} s", phase, median(phase_seconds[phase]));
    }
    return result;
  }

 private:
  Deck make_deck() const {
    std::vector<std::string> keys{"data.train=none",
                                  fmt::format("train.batch={}", batch_),
                                  fmt::format("train.micro_batch={}", batch_),
                                  fmt::format("backbone.embedding={}", dimensions_),
                                  fmt::format("head.sample_rate={}", rate_),
                                  "train.precision=" + precision_of_data(precision_)};
    keys.insert(keys.end(), overrides_.begin(), overrides_.end());
    Deck deck = parse_deck("", "bench", keys);
    if (deck.train.batch != batch_ || deck.backbone.embedding != dimensions_) {
      throw InputError("set the batch and the dimensions with --batch and --dim.");
    }
    return deck;
  }

  static void require_memory(const Context& context, int64_t bytes) {
    const Communicator node = context.world.node();
    const int64_t needed = context.device.space == Space::kHost ? node.all_reduce(bytes, Reduction::kSum) : bytes;
    context.world.agree([&] {
      if (needed <= memory_limit_bytes(context.device)) return;
      throw InputError(
          "this head needs {}, and there is {}. Lower --classes, add head.state=bf16, or use more devices.",
          format_bytes(needed), format_bytes(memory_limit_bytes(context.device)));
    });
  }

  int64_t classes_ = 257488;
  int64_t batch_ = 1024;
  int64_t dimensions_ = 512;
  double rate_ = 0.2;
  std::string precision_ = "bf16";
  int64_t steps_ = 10;
  std::vector<std::string> overrides_;
};

const Registration<BenchHead> kBenchHead({"bench head", "Time the head's step beside the plain matrix product",
                                          "throng bench head --classes 257488 --batch 1024 --dim 512 --rate 0.2"});

}  // namespace
}  // namespace throng
