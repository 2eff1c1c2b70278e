// One mode of an exported model, ready to run: its graph, each node's operator, and the blocks that a backward pass
// takes one at a time. Nothing here depends on the device or the batch.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "formats/pt2/graph.hpp"
#include "tower/exported/operator_table.hpp"

namespace c10 {
class OperatorHandle;
}

namespace throng::exported {

/// What a node calls, and what that does besides giving its results.
struct Operator {
  enum class Kind {
    kSkipped,
    kOnNumbers,  ///< Python's arithmetic, on sizes
    kOnTensors,  ///< LibTorch's
    kRandom,     ///< LibTorch's in name, but with Throng's random numbers
  };

  Kind kind = Kind::kSkipped;
  std::string name;  ///< "add" for aten.add_.Tensor and for _operator.add
  bool is_in_place = false;
  Arithmetic arithmetic = Arithmetic::kAsGiven;
  std::shared_ptr<const c10::OperatorHandle> handle;
  std::vector<int> written;          ///< the values that it changes
  std::vector<int> shared;           ///< the values whose memory its results may share
  bool normalises_by_batch = false;  ///< a sample's result depends on the others
};

/// Throws an InputError, which names the file as `what`, for an operator or argument that is unknown or not allowed.
Operator find_operator(const pt2::Graph& graph, const pt2::Node& node, const std::string& what);

/// Consecutive nodes. No later node changes a value that an earlier block made, so a block can run again.
struct Block {
  Range nodes;
  std::vector<int> inputs;   ///< values that earlier blocks made
  std::vector<int> state;    ///< weights and constants
  std::vector<int> outputs;  ///< values that later blocks use, or the embeddings
};

struct Program {
  Program(const pt2::Archive& archive, const pt2::GraphMembers& members);

  std::string what;  ///< the file, for messages
  pt2::Graph graph;
  std::vector<Operator> operators;         ///< [nodes]
  std::vector<std::vector<int>> releases;  ///< [nodes]: the values that no later node reads
  std::vector<Block> blocks;               ///< the first makes the input

  std::set<std::string> written_buffers;  ///< by their names in the state dict
  std::vector<bool> reaches_output;       ///< [values]: whether the embeddings' gradient can get there
  /// Whether its results stay the same if tensors have other strides than when it was exported.
  bool takes_any_strides = true;
  /// The first node that makes it unfit for embedding, as "drops values at random"; empty if there is none.
  std::string sign_of_training;

  /// Of the products in one sample's forward pass, at the example's size.
  double flops_per_sample() const;
  /// Of the largest tensor that the input leads to, likewise.
  double elements_per_sample() const;
};

/// The name that PyTorch's BatchNorm gives its counter, which Throng keeps outside the graph.
bool is_counter(const std::string& name, const pt2::Record& record);

}  // namespace throng::exported
