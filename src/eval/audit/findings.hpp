// What an audit finds, on its way from all ranks to findings.csv.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "eval/audit/embedded_set.hpp"

namespace throng::audit {

enum class Kind { kMislabelled, kOutlier, kDuplicate, kTwinClasses, kOverlap };
enum class Action { kDrop, kRelabel, kMerge, kKeep };

/// As findings.csv has them.
constexpr std::array kKindNames{"mislabelled", "outlier", "duplicate", "twin_classes", "overlap"};
constexpr std::array kActionNames{"drop", "relabel", "merge", "keep"};

inline const char* name_of(Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }
inline const char* name_of(Action action) { return kActionNames[static_cast<size_t>(action)]; }

/// An image or a whole class, of the audited set or of one that it is held against.
struct Subject {
  const EmbeddedSet* set = nullptr;  ///< null for nothing; valid on the rank that found it
  int64_t label = -1;
  int64_t row = -1;  ///< -1 for a class

  static Subject image(const EmbeddedSet& set, int64_t row) { return {&set, set.images[row].label, row}; }
  bool is_image() const { return row >= 0; }
};

struct Finding {
  Kind kind;
  Action action;
  Subject subject;
  Subject other;
  double score;
  bool is_exact = false;  ///< the two images have the same bytes
};

/// How many findings of one kind have each action, and the worst of them.
struct KindSummary {
  std::array<int64_t, kActionNames.size()> by_action{};
  int64_t exact = 0;
  int64_t whole_classes = 0;
  std::vector<Finding> worst;

  int64_t total() const;
};

using Summary = std::array<KindSummary, kKindNames.size()>;

class Findings {
 public:
  /// `sets` are the audited one, and then the others.
  Findings(std::vector<const EmbeddedSet*> sets, const Workspace& workspace);

  /// From now on, findings of this kind get the action `keep`, unless they are copies of a picture.
  void only_list(Kind kind) { is_only_listed_[static_cast<size_t>(kind)] = true; }
  /// A pair of twins may be added from both sides, and is written once.
  void add(Finding finding);
  /// Collective. Call it after each slab of rows.
  void exchange() { sorter_.exchange(); }

  /// Rank 0 alone calls it. Writes the findings by kind, with the worst first, and keeps `cases` of each kind.
  Summary write(const Path& path, int64_t cases);

  /// A name as findings.csv has it: one from another set comes after that set's.
  std::string name(const Subject& subject) const;

 private:
  std::vector<const EmbeddedSet*> sets_;
  RoutedSorter sorter_;
  std::array<bool, kKindNames.size()> is_only_listed_{};
};

}  // namespace throng::audit
