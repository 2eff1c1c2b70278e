// Which values of a program may share their memory, and when that memory is made, read and changed.
#pragma once

#include <vector>

#include "tower/exported/program.hpp"

namespace throng::exported {

/// Times are indices of nodes. Weights, constants and the input are made at kBefore.
class Sharing {
 public:
  static constexpr int64_t kBefore = -1;

  /// Values that may share memory: a tensor, its views, and the results of in-place operators on them.
  struct Group {
    std::vector<int> values;
    int64_t first_use = 0;
    int64_t last_use = kBefore;
    int64_t last_write = kBefore;
  };

  Sharing(const pt2::Graph& graph, const std::vector<Operator>& operators);

  const std::vector<Group>& groups() const { return groups_; }
  int group_of(int value) const { return group_of_[value]; }

  std::vector<int64_t> made;      ///< [values]
  std::vector<int64_t> last_use;  ///< [values]; when it is made, if it has no use; after all nodes, for the embeddings

 private:
  std::vector<int> group_of_;
  std::vector<Group> groups_;
};

/// [values]: whether each is a tensor that is computed from the input's values.
std::vector<bool> activations_of(const pt2::Graph& graph);

/// Cuts a program where little is alive between two nodes, which finds a network's residual blocks.
std::vector<Block> cut_into_blocks(const pt2::Graph& graph, const std::vector<Operator>& operators,
                                   const Sharing& sharing);

}  // namespace throng::exported
