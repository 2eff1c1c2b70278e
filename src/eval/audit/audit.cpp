#include "eval/audit/audit.hpp"

#include <deque>

#include "core/log.hpp"
#include "eval/audit/copies.hpp"
#include "eval/audit/report.hpp"
#include "eval/audit/twins.hpp"

namespace throng::audit {
namespace {

/// Beside its vectors: an image's name, facts and lists of neighbours, and a class's.
constexpr int64_t kScratchBytesPerRow = 1024;
/// A model that agrees with fewer of the labels cannot tell the wrong ones.
constexpr double kLeastAgreement = 0.5;

class Audit {
 public:
  Audit(const Request& request, const Workspace& workspace) : request_(request), workspace_(workspace) {}

  Outcome run(ImageEmbedder& embedder) {
    std::vector<const EmbeddedSet*> all{&sets_.emplace_back(request_.data, embedder, workspace_)};
    for (const ImageSet& other : request_.against) all.push_back(&sets_.emplace_back(other, embedder, workspace_));
    Findings findings(all, workspace_);
    end_stage("embedding");

    const LabelCheck labels = judge_labels(findings);
    end_stage("labels");

    const Threshold copies = find_copies(labels, findings);
    end_stage("copies");

    log_info("Looking for twin classes.");
    const TwinSearch twins(set(), labels.trust(workspace_), workspace_);
    for (Threshold& threshold : twins.find_twins(request_.given, findings)) keep(std::move(threshold));
    end_stage("twins");

    for (const EmbeddedSet* other : std::span(all).subspan(1)) {
      log_info("Looking for overlap with {}.", other->source.name);
      keep(twins.find_shared(*other, request_.given.overlap, findings));
      if (auto threshold = find_shared_images(set(), *other, copies, workspace_, findings)) keep(std::move(*threshold));
    }
    end_stage("overlap");

    workspace_.ranks.agree_on_root([&] {
      outcome_.summary = findings.write(request_.findings_file, request_.cases);
      write_file(request_.page_file, report_page(request_, outcome_, findings, set(), labels, workspace_.io));
    });
    end_stage("report");
    return std::move(outcome_);
  }

 private:
  const EmbeddedSet& set() const { return sets_.front(); }

  void end_stage(const char* name) { outcome_.seconds[name] = clock_.lap(); }

  void keep(Threshold threshold) {
    log_info("{}: {} ({}).", threshold.option(), threshold.rule(), threshold.reason);
    outcome_.thresholds.push_back(std::move(threshold));
  }

  void note(std::string text) {
    log_line(text);
    outcome_.notes.push_back(std::move(text));
  }

  void warn(std::string text) {
    log_warning("{}", text);
    outcome_.warnings.push_back(std::move(text));
  }

  LabelCheck judge_labels(Findings& findings) {
    std::optional<DominantCentres> centres;
    if (request_.centres != nullptr) {
      outcome_.dominant_classes = centres.emplace(*request_.centres, set(), workspace_).known_classes();
      note(
          fmt::format("The checkpoint has sub-centres under the names of {} of the {} classes. Each of those starts "
                      "from its dominant centre; --no-sub-centres takes the means.",
                      outcome_.dominant_classes, set().classes.size()));
    }
    log_info("Holding each image against the classes, in two rounds.");
    LabelCheck labels = check_labels(set(), centres ? &*centres : nullptr, request_.given, workspace_);
    for (const Threshold& threshold : {labels.mislabelled, labels.fitting, labels.relabel, labels.outlier})
      keep(threshold);
    outcome_.judged_images = labels.judged;
    outcome_.agreement = labels.agreement;
    if (const int64_t alone = set().images.size() - labels.judged; alone > 0) {
      note(fmt::format("{} images have no trusted other in their class, so their labels are not checked.", alone));
    }
    if (!std::isnan(labels.agreement)) {
      note(fmt::format("For {:.1f}% of the trusted images, their own class is one of the two nearest.",
                       100 * labels.agreement));
    }
    if (labels.agreement < kLeastAgreement) distrust_model(findings);
    report_labels(set(), labels, workspace_, findings);
    return labels;
  }

  void distrust_model(Findings& findings) {
    warn(
        "The model agrees with few of the labels, so it misses wrong ones and doubts right ones. Apart from copies, "
        "its findings have the action keep, unless their threshold is given. Train it on this set, or for longer.");
    const GivenThresholds& given = request_.given;
    if (!given.mislabelled) findings.only_list(Kind::kMislabelled);
    if (!given.outlier) findings.only_list(Kind::kOutlier);
    if (!given.merge) findings.only_list(Kind::kTwinClasses);
    if (!given.overlap) findings.only_list(Kind::kOverlap);
  }

  Threshold find_copies(const LabelCheck& labels, Findings& findings) {
    find_exact_copies(set(), labels, workspace_, findings);
    if (!request_.near_copies) {
      note("Near copies within the set were not looked for.");
      return {.value = request_.given.duplicate};
    }
    log_info("Holding each image against every other; --no-near-copies leaves this out.");
    Threshold threshold = find_near_copies(set(), labels, request_.given.duplicate, workspace_, findings);
    keep(threshold);
    return threshold;
  }

  const Request& request_;
  const Workspace& workspace_;
  std::deque<EmbeddedSet> sets_;  ///< the audited one first
  Outcome outcome_;
  Stopwatch clock_;
};

}  // namespace

int64_t scratch_bytes(const Request& request, int64_t dimensions) {
  const int64_t vector_bytes = dimensions * size_of(DType::kFloat32);
  // An image's embedding is in a sorter's file and in a table, and a class has up to three vectors.
  const auto bytes_for = [&](const ImageSet& set) {
    return set.images() * (2 * vector_bytes + kScratchBytesPerRow) +
           set.classes() * (3 * vector_bytes + kScratchBytesPerRow);
  };
  int64_t bytes = bytes_for(request.data);
  for (const ImageSet& other : request.against) bytes += bytes_for(other) + request.data.images() * sizeof(Hits);
  return bytes;
}

Outcome run(const Request& request, ImageEmbedder& embedder, const Workspace& workspace) {
  return Audit(request, workspace).run(embedder);
}

}  // namespace throng::audit
