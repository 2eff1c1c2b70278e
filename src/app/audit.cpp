#include "app/embedding_arguments.hpp"
#include "core/host.hpp"
#include "core/log.hpp"
#include "device/device.hpp"
#include "eval/audit/memory.hpp"
#include "eval/audit/report.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "eval/pairs/pair_set.hpp"
#include "formats/tables/table.hpp"
#include "io/output_file.hpp"

namespace throng {
namespace {

/// An option whose value is a number, or `auto` for one from the data.
struct ThresholdOption {
  const char* name;
  std::optional<double> audit::GivenThresholds::* given;
  double low;
  double high;
  const char* help;
  std::string text = "auto";

  std::optional<double> value() const {
    if (text == "auto") return std::nullopt;
    const std::optional<double> number = parse_number(text);
    if (!number || *number < low || *number > high) {
      throw InputError("{} {} must be auto, or a number in [{}, {}].", name, text, low, high);
    }
    return number;
  }
};

std::vector<ThresholdOption> threshold_options() {
  using Given = audit::GivenThresholds;
  return {{"--mislabelled", &Given::mislabelled, -2, 2,
           "A label is wrong below this margin: the cosine with its class, less that with the nearest other"},
          {"--fitting", &Given::fitting, -1, 1, "Unless the cosine with its own class is this or more"},
          {"--relabel", &Given::relabel, 0, 2,
           "Such an image is relabelled, not dropped, if that class leads the next by this much"},
          {"--outlier", &Given::outlier, -1, 1, "An outlier's cosine with every class is below this"},
          {"--duplicate", &Given::duplicate, -1, 1, "Two images are near copies from this cosine"},
          {"--twins", &Given::twins, -2, 2, "Two classes are listed as twins from this likeness; 1 is one identity's"},
          {"--merge", &Given::merge, -2, 2, "And merged from this"},
          {"--overlap", &Given::overlap, -2, 2, "A class is in another set from this likeness"}};
}

nlohmann::json describe_findings(const audit::Summary& summary) {
  nlohmann::json kinds;
  for (size_t kind = 0; kind < summary.size(); ++kind) {
    nlohmann::json& counts = kinds[audit::kKindNames[kind]] = {{"found", summary[kind].total()}};
    for (size_t action = 0; action < audit::kActionNames.size(); ++action) {
      counts[audit::kActionNames[action]] = summary[kind].by_action[action];
    }
  }
  return kinds;
}

nlohmann::json describe_thresholds(const std::vector<audit::Threshold>& thresholds) {
  nlohmann::json values;
  for (const audit::Threshold& threshold : thresholds) {
    nlohmann::json& group = threshold.against.empty() ? values : values["against"][threshold.against];
    group[threshold.name] = threshold.value.value_or(NAN);
  }
  return values;
}

class Audit final : public Command {
 public:
  void declare(Arguments& arguments) override {
    model_.declare(arguments);
    arguments.add("--data", data_, "The packed data set to audit").required().path();
    arguments.add("--against", against_, "Packed sets, or .bin test sets, that it should not overlap").path();
    arguments.add("--out", out_, "A folder for findings.csv and index.html, and meanwhile for scratch files")
        .required()
        .path();
    for (ThresholdOption& option : thresholds_) arguments.add(option.name, option.text, option.help);
    arguments.flag("--no-near-copies", no_near_copies_,
                   "Leave out the search whose time grows with the images squared");
    arguments.flag("--no-sub-centres", no_sub_centres_,
                   "Start from the classes' means, even if the model has sub-centres");
    arguments.flag("--flip", flip_, "Add the embedding of each mirrored image");
    arguments.add("--cases", cases_, "How many of each kind the page shows").between(0, 200);
    arguments.add("--memory", memory_, "The most host memory that a rank may hold, as 2GiB");
    arguments.flag("--force", force_, "Replace the two files if they exist");
  }

  Result run(const Context& context) override {
    const Communicator& world = context.world;
    const int64_t memory_limit = memory_.empty() ? 0 : std::max<int64_t>(parse_bytes(memory_, "--memory"), 1);
    audit::Request request = open_sets(context);
    OutputFile findings(Path(out_) / "findings.csv", {force_}, world);
    OutputFile page(Path(out_) / "index.html", {force_}, world);
    request.findings_file = findings.staged();
    request.page_file = page.staged();
    ImageEmbedder embedder = model_.load(context, flip_, [&](int64_t count, Framing framing) {
      return sample_dataset(*request.data.packed, count, framing, world, context.io, context.device);
    });
    const std::unique_ptr<TrainedClasses> centres = open_sub_centres(world, embedder.dimensions());
    request.centres = centres.get();

    const std::unique_ptr<Collectives> collectives = make_collectives(world, context.device);
    const audit::AuditMemory memory = audit::plan_memory(request, embedder, memory_limit, world);
    const Path scratch = folder_of(findings.staged()) / "scratch";
    const int64_t scratch_bytes = audit::scratch_bytes(request, embedder.dimensions());
    log_info("Auditing {} images of {} classes. Planned: at most {} a rank, and {} of scratch files in {}.",
             request.data.images(), request.data.classes(), format_bytes(memory.planned_bytes),
             format_bytes(scratch_bytes), out_);
    world.agree_on_root([&] {
      std::filesystem::remove_all(scratch);  // a killed job's
      require_space(scratch, scratch_bytes);
      std::filesystem::create_directory(scratch);
    });
    const audit::Outcome outcome =
        audit::run(request, embedder, {world, context.device, *collectives, context.io, scratch, memory.working});
    world.barrier();  // no rank has a scratch file open any more
    world.agree_on_root([&] { std::filesystem::remove_all(scratch); });
    findings.commit();
    page.commit();

    Result result = describe(request, outcome);
    result.json["planned_bytes"] = memory.planned_bytes;
    result.json["peak_host_bytes"] = world.all_gather(peak_resident_bytes());
    result.json["peak_bytes"] = world.all_gather(peak_bytes(context.device));
    model_.report_precision(result.json);
    return result;
  }

 private:
  audit::Request open_sets(const Context& context) const {
    audit::Request request{.model = model_.path(), .near_copies = !no_near_copies_, .cases = cases_};
    for (const ThresholdOption& option : thresholds_) request.given.*option.given = option.value();
    request.data = {set_names({real_path(data_)}).front(), open_whole_dataset(data_, context.world, context.io)};
    const std::vector<std::string> names = set_names(against_);
    for (size_t i = 0; i < against_.size(); ++i) {
      const audit::ImageSet& other =
          request.against.emplace_back(audit::ImageSet::open(against_[i], names[i], context.world, context.io));
      if (!other.packed || other.packed->fingerprint != request.data.packed->fingerprint) continue;
      throw InputError(
          "--against {} is the audited set, so all of it overlaps. Copies within a set are found without it.",
          against_[i]);
    }
    return request;
  }

  /// Null unless the model is a checkpoint whose sub-centres belong to these embeddings.
  std::unique_ptr<TrainedClasses> open_sub_centres(const Communicator& world, int64_t dimensions) const {
    std::unique_ptr<TrainedClasses> trained;
    if (no_sub_centres_ || model_.checkpoint().empty()) return trained;
    world.agree([&] {
      trained = std::make_unique<TrainedClasses>(model_.checkpoint());
      if (trained->kind() == ClassVectors::kNone || trained->sub_centres() == 1 ||
          trained->dimensions() != dimensions) {
        trained.reset();
      }
      if (trained && world.is_root()) trained->verify_centres();
    });
    return trained;
  }

  Result describe(const audit::Request& request, const audit::Outcome& outcome) const {
    Result result{{{"images", request.data.images()},
                   {"classes", request.data.classes()},
                   {"findings", describe_findings(outcome.summary)},
                   {"thresholds", describe_thresholds(outcome.thresholds)},
                   {"checked_images", outcome.judged_images},
                   {"agreement", outcome.agreement},
                   {"classes_with_sub_centres", outcome.dominant_classes},
                   {"warnings", outcome.warnings},
                   {"seconds", outcome.seconds},
                   {"out", out_}}};
    for (const std::vector<std::string>& row : audit::count_table(request, outcome.summary)) {
      result.text += fmt::format("{:<13}{:>9}  {:<34}{}\n", row[0], row[1], row[2], row[3]);
    }
    result.text += fmt::format("Look at {}. `throng pack --edits` applies {}.\n", (Path(out_) / "index.html").string(),
                               (Path(out_) / "findings.csv").string());
    return result;
  }

  EmbeddingArguments model_;
  std::string data_;
  std::vector<std::string> against_;
  std::string out_;
  std::vector<ThresholdOption> thresholds_ = threshold_options();
  bool no_near_copies_ = false;
  bool no_sub_centres_ = false;
  bool flip_ = false;
  int64_t cases_ = 20;
  std::string memory_;
  bool force_ = false;
};

const Registration<Audit> kAudit({"audit",
                                  "Find wrong labels, outliers, copies, twin classes and overlap in a data set",
                                  "throng audit --model runs/faces --data data/faces --against lfw.bin --out audit"});

}  // namespace
}  // namespace throng
