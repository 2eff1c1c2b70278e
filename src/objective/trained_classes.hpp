// The class vectors in a checkpoint, on their way to other programs. It runs on one rank, without communication.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "objective/objective.hpp"
#include "objective/stored_names.hpp"

namespace throng {

class TrainedClasses {
 public:
  explicit TrainedClasses(const Path& checkpoint);

  ClassVectors kind() const { return objective_ ? objective_->class_vectors : ClassVectors::kNone; }
  int64_t classes() const { return checkpoint_.header().at("data").at("classes"); }
  int64_t dimensions() const { return deck_.backbone.embedding; }
  /// How many centres each class has.
  int64_t sub_centres() const { return deck_.head.sub_centres; }

  /// The centres of any range of classes as they stand at the checkpoint's step: [classes, sub_centres(), dimensions()]
  /// fp32, at their own lengths. Besides the result it holds one slab. A checksum covers all classes, so only
  /// verify_centres() finds damage. Neither is for ClassVectors::kNone.
  std::vector<float> centres(Range classes) const;
  /// Reads all centres, a slab at a time, and throws an InputError if they are damaged or not finite.
  void verify_centres() const;
  /// As StoredNames::find(). This object must outlive the result, and stay where it is.
  std::optional<StoredNames> stored_names(std::vector<std::string> folders = {}) const {
    return StoredNames::find(checkpoint_, std::move(folders));
  }

  /// Validation chooses a checkpoint by its backbone, so its head may be untrained, or of classes that the run has
  /// since left.
  void warn_if_outdated() const;
  /// Only for ClassVectors::kClassifier.
  Classifier classifier() const;

  /// A checkpoint that does not hold them needs its training set, at `moved_to` or where the run had it. Other data
  /// at `moved_to` is refused.
  std::vector<std::string> class_names(const std::string& moved_to) const;

  /// In the layout of `throng embed`'s HDF5 files, so that the centres can be a gallery; they keep their lengths. Each
  /// sub-centre is a row with its class's label and name. Holds one slab of them at a time.
  void write_centres(const std::vector<std::string>& names, const Path& path) const;

 private:
  CheckpointReader checkpoint_;
  Deck deck_;
  std::shared_ptr<const ObjectiveSpec> objective_;  ///< null if the run had no head
};

}  // namespace throng
