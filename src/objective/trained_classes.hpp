// The class vectors in a checkpoint, on their way to other programs. It runs on one rank, without communication.
#pragma once

#include <string>
#include <vector>

#include "objective/objective.hpp"

namespace throng {

class TrainedClasses {
 public:
  explicit TrainedClasses(const Path& checkpoint);

  ClassVectors kind() const { return objective_ ? objective_->class_vectors : ClassVectors::kNone; }
  /// Validation chooses a checkpoint by its backbone, so its head may be untrained, or of classes that the run has
  /// since left.
  void warn_if_outdated() const;
  /// Only for ClassVectors::kClassifier.
  Classifier classifier() const;

  /// A checkpoint that does not hold them needs its training set, at `moved_to` or where the run had it. Other data
  /// at `moved_to` is refused.
  std::vector<std::string> class_names(const std::string& moved_to) const;

  /// In the layout of `throng embed`'s HDF5 files, so that the centres can be a gallery; they keep their lengths. Holds
  /// one slab of them at a time.
  void write_centres(const std::vector<std::string>& names, const Path& path) const;

 private:
  int64_t classes() const { return checkpoint_.header().at("data").at("classes"); }

  CheckpointReader checkpoint_;
  Deck deck_;
  std::shared_ptr<const ObjectiveSpec> objective_;  ///< null if the run had no head
};

}  // namespace throng
