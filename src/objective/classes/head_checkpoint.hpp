// The head in a checkpoint: the arrays under "head/", each indexed by class and none by rank. With
// sub-centres, those of a class are a second dimension.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "io/checkpoint_writer.hpp"
#include "objective/classes/sharded_head.hpp"

namespace throng {

/// Adds the head's arrays to `writer`. Collective over all ranks: one without a part of the head passes null, and the
/// `shape` of any part.
void save_head(CheckpointWriter& writer, const HeadShape& shape, const ShardedHead* head);

/// Collective over all ranks. Throws an AgreedError if the arrays are damaged or belong to another head.
void restore_head(const CheckpointReader& reader, const Communicator& ranks, ShardedHead* head);

/// Collective: the ranks check all of the head's arrays, a share each. Throws an AgreedError if one is damaged.
void verify_head(const CheckpointReader& reader, const Communicator& ranks);

/// Reads any classes of a stored head as they stand at the checkpoint's step, with the idle ones caught up.
class StoredHead {
 public:
  /// Each is [classes, sub_centres(), width()] fp32. A moment that is not stored is zero.
  struct Rows {
    std::vector<float> weights;
    std::vector<float> momentum;
    std::vector<float> variance;
  };

  explicit StoredHead(const CheckpointReader& reader);

  int64_t classes() const { return shape_.at(0); }
  int64_t sub_centres() const { return shape_.size() == 3 ? shape_[1] : 1; }
  int64_t width() const { return shape_.back(); }
  /// As HeadShape::moments.
  int64_t moments() const;
  int64_t updates() const { return static_cast<int64_t>(scalars_.at(0)); }
  NormStatistics norms() const { return {scalars_.at(1), scalars_.at(2)}; }
  const std::vector<double>& idle_table() const { return table_; }

  /// How many classes to read() at once.
  int64_t slab_rows() const;
  Rows read(Range rows);
  /// Throws if what was read fails its checksum. Each row must have been read once.
  void verify() const;

 private:
  const CheckpointReader& reader_;
  std::vector<double> table_;
  std::vector<double> scalars_;
  std::vector<int64_t> shape_;
  std::map<std::string, uint64_t> sums_;  ///< of the rows read so far, by array
};

/// Hands `take` every class's centres as they stand at the checkpoint's step, in fp32 slabs with a row for each centre
/// and `columns` columns: the embedding's dimensions, and one more for a plain softmax's bias. Throws at the end if
/// they fail their checksum.
void read_centres(const CheckpointReader& reader, int64_t columns, const RowVisitor& take);

}  // namespace throng
