// Which of a checkpoint's classes each class of a training set is, by their names.
#pragma once

#include <vector>

#include "objective/stored_names.hpp"

namespace throng {

struct MatchedNames {
  std::vector<int32_t> stored_rows;  ///< [this rank's classes]: each one's row in the checkpoint, or kNewClass
  // These are of all ranks together.
  int64_t kept = 0;
  int64_t dropped = 0;                     ///< the checkpoint's classes that none has become
  std::vector<std::string> first_dropped;  ///< on rank 0: the names of a few of those
};

/// Collective. Each rank sorts its own names, and looks every stored name up in them as it reads it. A set that is kept
/// apart from others keeps its classes through a change of prefix: it is known by its contents, or else by its name.
MatchedNames match_names(const OwnNames& own, const TrainingSet& set, const StoredNames& stored, int64_t stored_classes,
                         const Communicator& world);

}  // namespace throng
