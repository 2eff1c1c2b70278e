#include "eval/audit/findings.hpp"

#include <cmath>
#include <numeric>
#include <optional>

#include "formats/tables/csv_writer.hpp"

namespace throng::audit {
namespace {

/// Its pointers mean nothing on another rank, so it travels with their places among the sets.
struct SentFinding {
  Finding finding;
  int64_t other_set;  ///< the number of sets, for none
};

/// Lower is worse. Scores count as findings.csv rounds them, so that rounding errors seldom change the order.
uint64_t mildness(const Finding& finding) {
  const bool lower_is_worse = finding.kind == Kind::kMislabelled || finding.kind == Kind::kOutlier;
  const auto millionths = static_cast<uint64_t>(std::llround((3 + (lower_is_worse ? 1 : -1) * finding.score) * 1e6));
  // A picture under two names is worse than any copy within a class, and a class in another set than any image.
  const bool is_lesser = (finding.kind == Kind::kDuplicate && finding.subject.label == finding.other.label) ||
                         (finding.kind == Kind::kOverlap && finding.subject.is_image());
  return static_cast<uint64_t>(finding.kind) << 48 | uint64_t{is_lesser} << 40 | millionths;
}

uint64_t number_of(const Subject& subject) { return subject.is_image() ? subject.row : subject.label; }

}  // namespace

int64_t KindSummary::total() const { return std::accumulate(by_action.begin(), by_action.end(), int64_t{0}); }

Findings::Findings(std::vector<const EmbeddedSet*> sets, const Workspace& workspace)
    : sets_(std::move(sets)), sorter_(workspace.ranks, workspace.memory.findings_bytes(), workspace.new_path()) {}

std::string Findings::name(const Subject& subject) const {
  if (subject.set == nullptr) return "";
  const EmbeddedSet& set = *subject.set;
  return (&set == sets_.front() ? "" : set.source.name + ": ") +
         (subject.is_image() ? set.image_names[subject.row] : set.class_names[subject.label]);
}

void Findings::add(Finding finding) {
  if (is_only_listed_[static_cast<size_t>(finding.kind)] && !finding.other.is_image()) finding.action = Action::kKeep;
  const EmbeddedSet& audited = *sets_.front();
  const Subject& subject = finding.subject;
  // Beside a class 007, `pack --edits` would not know whether a bare 7 had lost its zeros.
  const auto field_of = [&](const std::string& text) {
    CsvField field(text);
    const bool is_number = !text.empty() && field.written.find_first_not_of("0123456789") == std::string::npos;
    if (audited.pads_numbers && is_number) field.written.insert(0, "'");
    return field;
  };
  std::string row = csv_row({name_of(finding.kind), subject.is_image() ? name(subject) : "",
                             field_of(audited.class_names[subject.label]), field_of(name(finding.other)), finding.score,
                             name_of(finding.action)});
  if (audited.repeats_names) {
    row.back() = ',';
    row += subject.is_image() ? csv_row({audited.images[subject.row].source_row}) : "\n";
  }
  const SentFinding sent{finding, std::ranges::find(sets_, finding.other.set) - sets_.begin()};
  const SortKey key{mildness(finding), number_of(subject),
                    static_cast<uint64_t>(sent.other_set) << 48 ^ number_of(finding.other)};
  sorter_.send(0, key, {bytes_of(sent), as_bytes(row)});
}

Summary Findings::write(const Path& path, int64_t cases) {
  std::optional<CsvWriter> file;
  if (sets_.front()->repeats_names) {
    file.emplace(path, std::initializer_list<CsvField>{"kind", "image", "class", "other", "score", "action", "row"});
  } else {
    file.emplace(path, std::initializer_list<CsvField>{"kind", "image", "class", "other", "score", "action"});
  }
  Summary summary;
  std::optional<SortKey> last;
  sorter_.arrived().drain([&](const SortKey& key, Bytes record) {
    if (std::exchange(last, key) == key) return;
    auto [finding, other_set] = take_front<SentFinding>(record);
    finding.subject.set = sets_.front();
    finding.other.set = other_set < std::ssize(sets_) ? sets_[other_set] : nullptr;
    file->add_rows(as_text(record));
    KindSummary& kind = summary[static_cast<size_t>(finding.kind)];
    ++kind.by_action[static_cast<size_t>(finding.action)];
    kind.exact += finding.is_exact;
    kind.whole_classes += !finding.subject.is_image();
    if (std::ssize(kind.worst) < cases) kind.worst.push_back(finding);
  });
  file->close();
  return summary;
}

}  // namespace throng::audit
