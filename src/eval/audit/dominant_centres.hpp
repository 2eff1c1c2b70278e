// Of a class's sub-centres in a checkpoint, the dominant one is that which most of its images are nearest to. Unlike a
// mean, it is not drawn aside by a second identity in the class.
#pragma once

#include <vector>

#include "eval/audit/embedded_set.hpp"
#include "objective/trained_classes.hpp"

namespace throng::audit {

class DominantCentres {
 public:
  /// Finds the set's classes in the checkpoint by their names. All three must outlive it. Collective.
  DominantCentres(const TrainedClasses& trained, const EmbeddedSet& set, const Workspace& workspace);

  /// How many of the set's classes the checkpoint has, on all ranks together.
  int64_t known_classes() const { return known_classes_; }
  /// Of one of this rank's classes, with unit length. Empty if the checkpoint lacks the class, or if that has too few
  /// images for a vote.
  std::vector<float> of(int64_t label, Range rows) const;

 private:
  const TrainedClasses& trained_;
  const EmbeddedSet& set_;
  IoQueue& io_;
  Table<int64_t> stored_labels_;  ///< [classes] each one's label in the checkpoint, or -1
  int64_t known_classes_ = 0;
  mutable Range held_;  ///< the stored classes whose centres were read last
  mutable std::vector<float> centres_;
};

}  // namespace throng::audit
