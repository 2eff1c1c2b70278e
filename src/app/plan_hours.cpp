#include "app/plan_hours.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "run/planning/job_plan.hpp"

namespace throng {
namespace {

/// arcface_torch's published WebFace42M run did 5,452 images/s of IR-100, 74 GFLOP each, on 16 GPUs.
constexpr double kPublishedGpuTflops = 25;
/// About what one AVX-512 core sustains.
constexpr double kCoreTflops = 0.1;

/// What a finished or stopped job left in its run folder.
struct MeasuredRun {
  Deck deck;
  int64_t ranks = 0;
  int64_t head_ranks = 0;  ///< 0 where the head shared the ranks
  int64_t classes = 0;
  int64_t image_bytes = 0;
  Space space = Space::kHost;
  double step_s = 0;
};

MeasuredRun read_measured_run(const Path& folder) {
  const Path file = folder / "summary.json";
  if (!std::filesystem::exists(file)) {
    throw InputError(
        "--measured {} holds no summary.json. Name the `output` of a `throng train` that has ended, as it "
        "does with train.max_steps=23.",
        folder.string());
  }
  try {
    const auto summary = nlohmann::json::parse(read_file(file, "the measured run's summary"));
    if (summary.value("device", "") == "simulated") {
      throw InputError("--measured {} ran on the simulated GPU, whose times mean nothing. Measure on a real device.",
                       folder.string());
    }
    if (summary.at("warmed_up") != true) {
      throw InputError("--measured {} ran too few steps to warm up. Run it again with train.max_steps=23.",
                       folder.string());
    }
    if (summary.at("oversubscribed") != false) {
      throw InputError(
          "--measured {} had more ranks or threads than cores, so its time says nothing of a rank's pace. "
          "Measure with fewer.",
          folder.string());
    }
    return {load_deck(folder / "resolved.toml"),
            std::ssize(summary.at("ranks")),
            summary.at("head_ranks"),
            summary.at("classes"),
            summary.at("data_bytes").get<int64_t>() / std::max<int64_t>(1, summary.at("images")),
            summary.at("machine").at("gpu") == true ? Space::kCuda : Space::kHost,
            summary.at("step_seconds").at("median")};
  } catch (const nlohmann::json::exception& error) {
    throw InputError("{} is not as `throng train` wrote it: {}. Measure again.", file.string(), error.what());
  }
}

/// The rate of operations carries over to other ranks, batches and classes, but not to another network or device.
void require_same_work(const MeasuredRun& run, const Job& job, const std::string& folder) {
  std::vector<std::string> differences;
  for (const std::string& change : recipe_changes(run.deck, job.deck)) {
    for (const char* key : {"backbone.arch ", "backbone.widths ", "backbone.depths ", "backbone.embedding ",
                            "data.size ", "train.precision "}) {
      if (change.starts_with(key)) differences.push_back(change);
    }
    if (job.deck.backbone.arch == kExportedArch && change.starts_with("backbone.init ")) differences.push_back(change);
  }
  if (run.space != job.space) {
    differences.emplace_back(run.space == Space::kCuda ? "it ran on GPUs, and the plan is for CPUs (--device)"
                                                       : "it ran on CPUs, and the plan is for GPUs (--device)");
  }
  if (differences.empty()) return;
  throw InputError(
      "--measured {} timed other work than this plan's:\n  {}\nMeasure this deck, with train.max_steps=23, or "
      "state a rate with --tflops.",
      folder, fmt::join(differences, "\n  "));
}

StepWork work_of(const MeasuredRun& run, const std::string& folder) {
  Deck deck = run.deck;
  deck.output = folder;  // its checkpoint has an exported model's graph
  deck.data.classes = run.classes;
  deck.layout.head_nodes = 0;
  deck.layout.head_ranks = run.head_ranks;
  deck.validation = {};  // its sets may have gone
  const Job job = describe_job(deck, model_spec(deck), {}, nodes_of_ranks(run.ranks, 1), run.space);
  MemoryPlan plan(job);
  plan.costs.sent_image_bytes = run.image_bytes;
  return step_work(job, plan);
}

}  // namespace

void PaceArguments::declare(Arguments& arguments) {
  arguments
      .add("--tflops", tflops, "For the hours: the TFLOP/s that a rank sustains. By default 25 on a GPU, 0.1 on a CPU")
      .between(1e-9, 1e6);
  arguments
      .add("--measured", measured_run, "For the hours, in place of --tflops: the folder of a short run of this network")
      .path();
  arguments.add("--bandwidth", gigabytes_per_s, "For the hours: the GB/s that a rank sends, as `bench comm` gives it")
      .between(1e-6, 1e6);
}

HoursEstimate::HoursEstimate(const PaceArguments& arguments, const Job& job, int64_t images)
    : images_(images), is_measured_(!arguments.measured_run.empty()) {
  const double bytes_per_s = arguments.gigabytes_per_s * 1e9;
  if (is_measured_) {
    if (arguments.tflops > 0) throw InputError("--tflops and --measured both give the rate. Leave one out.");
    const MeasuredRun run = read_measured_run(arguments.measured_run);
    require_same_work(run, job, arguments.measured_run);
    pace_ = Pace::measured(work_of(run, arguments.measured_run), run.step_s, bytes_per_s);
    source_ = fmt::format("the measured run {}: {:.3g} s a step at --ranks {}, which is {:.3g} TFLOP/s a rank",
                          arguments.measured_run, run.step_s, run.ranks, pace_.flops_per_s / 1e12);
    return;
  }
  const bool on_gpus = job.space == Space::kCuda;
  const double tflops = arguments.tflops > 0 ? arguments.tflops : (on_gpus ? kPublishedGpuTflops : kCoreTflops);
  pace_ = {tflops * 1e12, bytes_per_s};
  source_ = fmt::format("the network's FLOPs at a stated rate of {} TFLOP/s a rank", tflops);
  if (arguments.tflops > 0) return;
  source_ += on_gpus ? ", which arcface_torch's published run sustained" : ", about that of one core";
  source_ += " (--tflops states yours, and --measured takes a run's)";
}

void HoursEstimate::add_to(Result& result, const Job& job, const MemoryPlan& plan) const {
  const StepWork work = step_work(job, plan);
  const double step_s = pace_.computing_s(work) + pace_.sending_s(work);
  result.json.update({{"hours", nullptr}, {"node_hours", nullptr}, {"gpu_hours", nullptr}});
  result.json["estimate"] = {{"basis", is_measured_ ? "measured run" : "stated rate"},
                             {"tflops", pace_.flops_per_s / 1e12},
                             {"bandwidth_bytes_per_s", pace_.bytes_per_s},
                             {"flops_per_image", plan.costs.flops_per_image},
                             {"step_flops", work.flops},
                             {"step_seconds", step_s}};
  const int64_t epoch_steps = images_ / job.deck.train.batch;
  if (epoch_steps == 0) return;
  const int64_t steps = epoch_steps * job.deck.train.epochs;
  const double hours = static_cast<double>(steps) * step_s / 3600;
  const double node_hours = hours * static_cast<double>(plan.node_host_bytes.size());
  result.json.update({{"steps", steps}, {"hours", hours}, {"node_hours", node_hours}});
  result.text += fmt::format(
      "Steps: {} an epoch, {} in all.\nTime: {:.3g} s a step ({:.0f}% of it traffic), so {} hours and {} node-hours",
      epoch_steps, steps, step_s, 100 * pace_.sending_s(work) / step_s, format_hours(hours), format_hours(node_hours));
  if (job.space != Space::kCuda) {
    result.text += "; --device gpu gives GPU-hours.\n";
    return;
  }
  result.json["gpu_hours"] = hours * plan.layout.ranks();
  result.text += fmt::format(", or {} GPU-hours.\n", format_hours(hours * plan.layout.ranks()));
}

std::string HoursEstimate::describe_basis() const {
  if (images_ == 0) return "For hours, pack the data or give data.images=N.\n";
  return fmt::format(
      "The hours are estimates, from {}. {} is added at {} GB/s (--bandwidth). Start-up, validation and "
      "checkpoints are left out.\n",
      source_, is_measured_ ? "Traffic beyond that run's" : "Traffic", pace_.bytes_per_s / 1e9);
}

std::string format_hours(double hours) {
  const int decimals = hours > 0 ? 2 - static_cast<int>(std::floor(std::log10(hours))) : 0;
  return fmt::format("{:.{}f}", hours, std::max(0, decimals));
}

}  // namespace throng
