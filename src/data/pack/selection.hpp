// Decides where each image goes: names the classes, applies --labels or --edits, and chooses what is kept and held out.
// It needs no image's bytes, so it serves a dry run too, and finds a wrong name in a user's file before any is read.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/pack/class_choice.hpp"
#include "data/pack/class_table.hpp"
#include "data/pack/cluster_labels.hpp"
#include "data/pack/edits/class_list.hpp"

namespace throng::pack {

struct Selection {
  Assignments assignments;
  std::vector<ClassNames> class_names;  ///< [outputs]
  int64_t source_classes = 0;           ///< before the edits and the cuts
  Spread spread;
  Counts counts;
};

/// Every call is collective.
class Selector {
 public:
  /// Reads the files that the options name. All three arguments must outlive it.
  Selector(const Options& options, const std::vector<Source>& sources, const Communicator& ranks);

  /// Not collective. On rank 0: a hash of those files' contents.
  uint64_t digest() const;

  /// `skipped` is the number of bad samples that the manifests lack. Notes are logged only in the first call.
  /// If the manifests are not whole, but the start of the sources, nothing is cut or held out.
  Selection select(const Manifests& manifests, int64_t skipped, bool is_whole = true);

 private:
  ClassNames name_classes(const Manifests& manifests, int64_t rows, Selection& selection) const;

  const Options& options_;
  const std::vector<Source>& sources_;
  const Communicator& ranks_;
  ClassNaming naming_;
  std::optional<ClusterLabels> clusters_;
  std::optional<Edits> edits_;
  std::optional<ClassList> class_list_;
  bool is_repeat_ = false;
};

}  // namespace throng::pack
