#include "eval/audit/report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "eval/audit/evidence.hpp"

namespace throng::audit {
namespace {

struct KindText {
  const char* title;
  const char* explanation;
  const char* threshold;  ///< the one whose scores are drawn
};

constexpr std::array<KindText, kKindNames.size()> kKindTexts{{
    {"Wrong labels",
     "Images that are much nearer to another class than to their own. One is relabelled if that class is clearly the "
     "nearest, and otherwise dropped.",
     "mislabelled"},
    {"Outliers", "Images that are near no class, not even their own.", "outlier"},
    {"Copies", "Pictures that the set has more than once. Those under two classes come first.", "duplicate"},
    {"Twin classes",
     "Pairs of classes that may be one identity. A likeness of 1 means that images of the two are as alike as images "
     "of one.",
     "twins"},
    {"Overlap", "Classes, and then single pictures, that another set has too.", "overlap"},
}};

std::string share_text(int64_t count, int64_t total, const char* counted) {
  return fmt::format("{:.2f}% of the {}", 100.0 * static_cast<double>(count) / static_cast<double>(total), counted);
}

std::string extent_text(Kind kind, const KindSummary& found, const ImageSet& data) {
  const int64_t images = found.total() - found.whole_classes;
  if (kind == Kind::kTwinClasses) return "pairs";
  if (kind == Kind::kOverlap) return fmt::format("{} classes, {} images", found.whole_classes, images);
  return share_text(images, data.images(), "images") +
         (kind == Kind::kDuplicate ? fmt::format(", {} exact", found.exact) : "");
}

std::string actions_text(const KindSummary& found) {
  std::vector<std::string> parts;
  for (size_t action = 0; action < kActionNames.size(); ++action) {
    if (const int64_t count = found.by_action[action]; count > 0) {
      parts.push_back(fmt::format("{} {}", kActionNames[action], count));
    }
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

size_t kinds_checked(const Request& request) { return kKindNames.size() - (request.against.empty() ? 1 : 0); }

void add_thresholds(const Outcome& outcome, Page& page) {
  std::vector<std::vector<std::string>> rows{{"Option", "Threshold", "Why"}};
  for (const Threshold& threshold : outcome.thresholds) {
    rows.push_back({threshold.option(), threshold.rule(), threshold.reason});
  }
  page.table(rows);
}

}  // namespace

std::vector<std::vector<std::string>> count_table(const Request& request, const Summary& summary) {
  std::vector<std::vector<std::string>> rows{{"Kind", "Found", "That is", "Proposed"}};
  for (size_t kind = 0; kind < kinds_checked(request); ++kind) {
    const KindSummary& found = summary[kind];
    rows.push_back({kKindTexts[kind].title, std::to_string(found.total()),
                    extent_text(static_cast<Kind>(kind), found, request.data), actions_text(found)});
  }
  return rows;
}

std::string report_page(const Request& request, const Outcome& outcome, const Findings& findings,
                        const EmbeddedSet& set, const LabelCheck& labels, IoQueue& io) {
  Page page("Audit of " + request.data.name);
  page.paragraph(
      fmt::format("{} images of {} classes, as the model {} sees them. findings.csv has every case, and "
                  "throng pack --edits applies it. The labels that it proposes are model-labelled.",
                  request.data.images(), request.data.classes(), request.model));
  for (const std::string& warning : outcome.warnings) page.warning(warning);
  page.table(count_table(request, outcome.summary));
  page.paragraph(fmt::to_string(fmt::join(outcome.notes, " ")));
  add_thresholds(outcome, page);

  const Evidence evidence(outcome.summary, findings, set, labels, io);
  for (size_t kind = 0; kind < kinds_checked(request); ++kind) {
    const KindSummary& found = outcome.summary[kind];
    page.heading(kKindTexts[kind].title);
    page.paragraph(fmt::format("{} {}", kKindTexts[kind].explanation,
                               found.total() == 0
                                   ? "None was found."
                                   : fmt::format("These are the worst {} of {}.", found.worst.size(), found.total())));
    for (const Threshold& threshold : outcome.thresholds) {
      if (threshold.name == kKindTexts[kind].threshold && !threshold.scores.series.empty()) {
        page.histogram(threshold.scores);
      }
    }
    for (const Finding& finding : found.worst) page.add(evidence.case_of(finding));
  }
  return page.html();
}

}  // namespace throng::audit
