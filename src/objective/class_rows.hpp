// An objective's vectors for the classes, as a job sets them before its first step. run/classes decides which class
// gets what; this is all that it knows of the objective.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "io/checkpoint_file.hpp"

namespace throng {

/// Stands for a checkpoint's row where it has none for a class.
constexpr int32_t kNewClass = -1;

/// Some images of classes that keep their vectors. They are the same on all ranks.
struct KeptImages {
  std::vector<float> embeddings;  ///< [labels, dimensions], as the tower gave them
  std::vector<int64_t> labels;
};

/// Every rank has one. A job either calls restore(), or gives the classes their start: keep(), add_to_mean() for each
/// image of a new class, and finish_means().
class ClassRows {
 public:
  virtual ~ClassRows() = default;

  /// The classes that this rank holds. They rise with the rank, and a rank may have none.
  virtual Range mine() const = 0;

  /// Collective: takes the state of a checkpoint with the same classes. Throws an AgreedError if it fails on any rank.
  virtual void restore(const CheckpointReader& checkpoint) = 0;

  /// Why a checkpoint's vectors cannot serve, as in "it has no head". Empty if they can.
  virtual std::string obstacle(const CheckpointReader& checkpoint) const = 0;
  /// Collective: each of mine() takes the vector and the optimiser's state of its row in `checkpoint`, or is cleared
  /// if that is kNewClass. The checkpoint may be null if all are. Throws an AgreedError if it is damaged.
  virtual void keep(const CheckpointReader* checkpoint, std::span<const int32_t> stored_rows) = 0;

  /// False where new classes need no start, and the next two calls are left out.
  virtual bool starts_at_means() const = 0;
  /// `label` is a new class among mine(), and `embedding` is as the tower gave it.
  virtual void add_to_mean(int64_t label, std::span<const float> embedding) = 0;
  /// Collective. `stored_rows` are those of keep(), and `kept` may be empty.
  virtual void finish_means(std::span<const int32_t> stored_rows, const KeptImages& kept) = 0;
};

}  // namespace throng
