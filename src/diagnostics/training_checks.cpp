#include "diagnostics/training_checks.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "core/error.hpp"
#include "core/host.hpp"
#include "core/random.hpp"
#include "tower/tower_checkpoint.hpp"
#include "train/trainer.hpp"

namespace throng {
namespace {

constexpr int64_t kSide = 16;
constexpr int64_t kMicroBatch = 4;

/// Whatever can change from step to step does here: dropout, the sampled classes, AdaFace's statistics, Adam's bias
/// corrections and the rate. Adam's eps is large, or it would blow the rounding errors of a zero gradient up to a step.
Deck small_deck(const Communicator& ranks, std::vector<std::string> keys) {
  keys.insert(keys.begin(), {"data.train=none", fmt::format("data.size={}", kSide), "backbone.arch=adaface_ir",
                             "backbone.widths=[8,16]", "backbone.depths=[1,1]", "backbone.embedding=16",
                             "backbone.operators=fused", fmt::format("train.batch={}", 2 * kMicroBatch * ranks.size()),
                             fmt::format("train.micro_batch={}", kMicroBatch), "train.precision=fp32",
                             "head.margin=adaface", "head.scale=16", "head.sample_rate=0.3", "head.alpha=0.5",
                             "head.norm_std=1", "head.norm_mean=3", "optimizer.kind=adamw", "optimizer.eps=1e-2"});
  return parse_deck("", "selftest", keys);
}

/// What some steps did on this rank.
struct Trace {
  std::vector<double> losses;
  std::vector<double> moves;  ///< how far each of the tower's values went; empty on a head rank
};

/// A model in training on generated batches.
class SmallRun {
 public:
  SmallRun(const Communicator& ranks, const Device& device, const std::vector<std::string>& keys = {})
      : ranks_(ranks),
        device_(device),
        deck_(small_deck(ranks, keys)),
        layout_(deck_, std::vector<int64_t>(ranks.size())),
        trainer_(deck_, model_spec(deck_), layout_, classes(), ranks, device) {
    if (trainer_.tower() == nullptr) return;
    // Two runs on a GPU differ by rounding. With slopes of 1 a PReLU has no kink that could magnify that.
    const Parameters& parameters = trainer_.tower()->parameters;
    for (int index = 0; index < std::ssize(parameters.entries()); ++index) {
      const Entry& entry = parameters.entries()[index];
      if (entry.group() == ParameterGroup::kVectors && entry.name.ends_with("weight")) fill(parameters.value(index), 1);
    }
  }

  Trace train(Range steps) {
    const std::vector<double> before = tower_values();
    Trace trace;
    for (int64_t step = steps.begin; step < steps.end; ++step) trace.losses.push_back(take_step(step));
    trace.moves = tower_values();
    std::ranges::transform(trace.moves, before, trace.moves.begin(), std::minus<>());
    return trace;
  }

  void save(const Path& path) {
    trainer_.synchronise();
    CheckpointWriter writer(ranks_, path);
    nlohmann::json header{{"data", {{"classes", classes()}}}};
    trainer_.save(writer, header);
    writer.commit(header);
  }

  Trainer& trainer() { return trainer_; }

 private:
  int64_t classes() const { return 101 * ranks_.size(); }

  double take_step(int64_t step) {
    const Range mine = trainer_.tower() != nullptr ? layout_.samples(ranks_.rank()) : Range{};
    const Array pixels = Array::staging(device_, DType::kUInt8, mine.size(), kSide * kSide * 3);
    const Array labels = Array::staging(device_, DType::kInt64, mine.size());
    const Random random = Random(1, "selftest's batch", step).fork(mine.begin);
    for (int64_t i = 0; i < pixels.size(); ++i) pixels.as<uint8_t>()[i] = random.below(i, 256);
    for (int64_t i = 0; i < labels.size(); ++i) labels.as<int64_t>()[i] = random.below(-1 - i, classes());
    const Batch batch = mine.empty() ? Batch{} : Batch{{{kPixels, pixels}, {kLabel, labels}}};
    const double lr = 0.004 / static_cast<double>(step);
    return trainer_.step(step, batch, lr, [] { return Requests{}; }).loss;
  }

  std::vector<double> tower_values() {
    trainer_.synchronise();
    std::vector<double> all;
    if (trainer_.tower() == nullptr) return all;
    for (const std::vector<float>& values : trainer_.tower()->parameters.to_host().values) {
      all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  }

  const Communicator& ranks_;
  Device device_;
  Deck deck_;
  Layout layout_;
  Trainer trainer_;
};

Finding compare_traces(std::string check, const Trace& found, const Trace& wanted) {
  Comparisons comparisons(std::move(check));
  comparisons.add("the losses", relative_error(found.losses, wanted.losses), 1e-5);
  if (!wanted.moves.empty()) comparisons.add("the backbone's steps", relative_error(found.moves, wanted.moves), 1e-4);
  return comparisons.finding();
}

std::string fault_of_file(const CheckpointReader& file, const Parameters& parameters) {
  if (const std::optional<std::string> damage = find_damage(file.path())) return *damage;
  const Weights stored = read_stored_weights(file, parameters.entries());
  const Weights held = parameters.to_host();
  if (stored.values == held.values && stored.batches_tracked == held.batches_tracked) return "";
  return "the file's backbone is not the one that this rank's device holds";
}

std::string first_difference(const CheckpointReader& first, const CheckpointReader& second) {
  for (const std::string& name : first.names()) {
    if (first.header().at("checksums").at(name) != second.header().at("checksums").at(name)) {
      return fmt::format("{} has changed on its way through the device", name);
    }
  }
  return "";
}

}  // namespace

std::vector<Finding> check_checkpoint(const Communicator& ranks, const Device& device, const Path& folder) {
  std::optional<Temporary> scratch;
  ranks.agree_on_root([&] {
    scratch.emplace(folder / fmt::format("throng-selftest-{}-{}", host_name(), getpid()));
    std::filesystem::create_directory(scratch->path());
  });
  const Path place = ranks.broadcast(scratch ? scratch->path().string() : std::string());

  SmallRun whole(ranks, device);
  whole.train({1, 3});
  whole.save(place / "first.h5");
  std::vector<Finding> findings;
  {
    const CheckpointReader first(place / "first.h5");
    findings.push_back({"written and read back", fault_of_file(first, whole.trainer().tower()->parameters)});

    SmallRun resumed(ranks, device);
    resumed.trainer().restore(first);
    resumed.save(place / "second.h5");
    findings.push_back({"restored bit for bit", first_difference(first, CheckpointReader(place / "second.h5"))});

    const Trace wanted = whole.train({3, 6});
    findings.push_back(compare_traces("resumed as if never stopped", resumed.train({3, 6}), wanted));
  }
  ranks.barrier();  // all have closed the files
  return findings;
}

GraphFindings check_graphs(const Communicator& ranks, const Device& device) {
  GraphFindings result;
  const auto compare = [&](const char* check, std::vector<std::string> keys) {
    SmallRun replayed(ranks, device, keys);
    const Trace found = replayed.train({1, 6});
    result.all_replayed &= ranks.all_reduce(replayed.trainer().graphs().replays() ? 1 : 0, Reduction::kMin) > 0;
    keys.emplace_back("train.graphs=false");
    result.findings.push_back(compare_traces(check, found, SmallRun(ranks, device, keys).train({1, 6})));
  };
  compare("replayed as if launched", {});
  if (ranks.size() > 1) compare("the same with a head rank", {"layout.head_ranks=1"});
  return result;
}

}  // namespace throng
