// An exported graph as one flat list of calls, in which every value has a number. Reading it checks its structure:
// what the calls mean is for tower/exported to judge.
#pragma once

#include <string>
#include <vector>

#include "formats/pt2/archive.hpp"

namespace throng::pt2 {

constexpr int kNoValue = -1;

/// Two calls that stand in for torch.cond, whose branches become nodes with an `only_if`.
constexpr const char* kTruthOf = "_operator.truth";
constexpr const char* kChoice = "torch.sym_ite";  ///< (condition, if true, if false)

struct Dimension {
  int64_t example = 0;  ///< its size when the model was exported
  Range allowed;        ///< the sizes that it may have; empty if the data decides

  bool is_fixed() const { return allowed.size() == 1; }
};

/// A tensor, or a number that is computed, such as a size.
struct Value {
  enum class Source { kNode, kInput, kWeight, kConstant };

  Source source = Source::kNode;
  std::string record;  ///< a weight's or constant's name in the archive
  bool is_tensor = false;
  ScalarType type = ScalarType::kFloat32;
  std::vector<Dimension> shape;

  /// For the example input. A double, since a file may state any sizes.
  double example_elements() const;
};

struct Argument {
  enum class Kind { kNone, kValue, kInteger, kReal, kBool, kText, kList, kScalarType, kMemoryFormat, kLayout, kDevice };

  Kind kind = Kind::kNone;
  int64_t integer = 0;  ///< also a value's number, a bool, and an enumeration in the file's numbering
  double real = 0;
  std::string text;
  std::vector<Argument> items;
  std::string name;  ///< of the operator's parameter

  /// The values in it or in its items.
  std::vector<int> values() const;
};

struct Node {
  std::string target;  ///< "torch.ops.aten.conv2d.default", or arithmetic on numbers: "_operator.mul"
  std::string module;  ///< "layer1.0.conv1"; empty for the model's own forward()
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;  ///< for each result: a value, a list of values, or none
  bool has_gradient = true;       ///< false under torch.no_grad()
  bool is_fp32 = false;           ///< under torch.autocast(enabled=False)
  int only_if = kNoValue;         ///< the node runs only if that value is true

  std::vector<int> input_values() const;
  std::vector<int> output_values() const;
  /// Null if the node leaves that parameter at its default.
  const Argument* input(std::string_view name) const;
  /// For messages: "aten.conv2d.default in layer1.0.conv1".
  std::string describe() const;
};

/// It takes one tensor, and gives one matrix. Each value is defined once, before its uses.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  Records constants;
  std::vector<std::string> guards;  ///< see guards.hpp
  int input = kNoValue;             ///< images, [batch, 3, height, width] fp32; or tokens, [batch, tokens] int64
  int embeddings = kNoValue;        ///< [batch, dimensions], maybe with further dimensions of 1
};

Graph read_graph(const Archive& archive, const GraphMembers& members);

}  // namespace throng::pt2
