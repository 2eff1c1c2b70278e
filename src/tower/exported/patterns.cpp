#include "tower/exported/patterns.hpp"

#include <algorithm>

#include "tower/exported/sharing.hpp"

namespace throng::exported {
namespace {

using pt2::Argument;
using pt2::kNoValue;
using Kind = Pattern::Kind;

int value_in(const Argument* argument) {
  return argument != nullptr && argument->kind == Argument::Kind::kValue ? static_cast<int>(argument->integer)
                                                                         : kNoValue;
}

int result_of(const pt2::Node& node) { return node.outputs.size() == 1 ? value_in(&node.outputs.front()) : kNoValue; }

bool is_unconditional(const pt2::Node& node) { return node.has_gradient && node.only_if == kNoValue; }

class Finder {
 public:
  explicit Finder(const Program& program)
      : program_(program),
        graph_(program.graph),
        sharing_(graph_, program.operators),
        only_products_read_(graph_.values.size(), true) {
    only_products_read_[graph_.embeddings] = false;
    for (size_t node = 0; node < graph_.nodes.size(); ++node) {
      const Operator& called = program.operators[node];
      const bool is_product = called.name == "conv2d" || called.name == "linear";
      if (is_product || called.name == "sym_size" || called.kind == Operator::Kind::kSkipped) continue;
      for (const int value : graph_.nodes[node].input_values()) only_products_read_[value] = false;
    }
  }

  Pattern starting_at(int64_t index, const Block& block) const {
    Pattern pattern{kind_of(index)};
    if (pattern.kind != Kind::kBatchNorm) return pattern;
    std::optional<int64_t> next = sole_reader_after(index, block);
    if (next) pattern.residual = residual_of(*next, result_of(graph_.nodes[index]));
    if (next && pattern.residual != kNoValue) {
      pattern.sum = next;
      next = sole_reader_after(*next, block);
    }
    if (next && program_.operators[*next].name == "relu" && graph_.nodes[*next].inputs.size() == 1) {
      pattern.relu = next;
      pattern.feeds_products = only_products_read_[result_of(graph_.nodes[*next])];
    }
    return pattern;
  }

 private:
  bool is_state(int value) const {
    const pt2::Value::Source source = graph_.values[value].source;
    return source == pt2::Value::Source::kWeight || source == pt2::Value::Source::kConstant;
  }

  const Sharing::Group& group_of(int value) const { return sharing_.groups()[sharing_.group_of(value)]; }

  Kind kind_of(int64_t index) const {
    const pt2::Node& node = graph_.nodes[index];
    if (program_.operators[index].kind != Operator::Kind::kOnTensors || result_of(node) == kNoValue) return Kind::kNone;
    for (const char* name : {"weight", "bias"}) {
      const int value = value_in(node.input(name));
      if (value != kNoValue && (!is_state(value) || group_of(value).last_write != Sharing::kBefore)) return Kind::kNone;
    }
    for (const char* name : {"running_mean", "running_var"}) {
      const int value = value_in(node.input(name));
      if (value != kNoValue && !is_state(value)) return Kind::kNone;
    }
    if (node.target == "torch.ops.aten.linear.default") return Kind::kLinear;
    // Only a linear layer's result is sure to have the strides that LibTorch gives it.
    if (!program_.takes_any_strides) return Kind::kNone;
    if (node.target == "torch.ops.aten.batch_norm.default") return Kind::kBatchNorm;
    if (node.target == "torch.ops.aten.conv2d.default") return Kind::kConvolution;
    return node.target == "torch.ops.aten.scaled_dot_product_attention.default" ? Kind::kAttention : Kind::kNone;
  }

  /// The next node that runs, if it alone reads this one's result, and both always run and pass gradients.
  std::optional<int64_t> sole_reader_after(int64_t index, const Block& block) const {
    int64_t next = index + 1;
    while (next < block.nodes.end && program_.operators[next].kind == Operator::Kind::kSkipped) ++next;
    if (next == block.nodes.end || sharing_.last_use[result_of(graph_.nodes[index])] != next) return std::nullopt;
    const pt2::Node& reader = graph_.nodes[next];
    const bool fits = is_unconditional(graph_.nodes[index]) && is_unconditional(reader) &&
                      program_.operators[next].kind == Operator::Kind::kOnTensors && result_of(reader) != kNoValue;
    return fits ? std::optional(next) : std::nullopt;
  }

  /// What the node adds to `normalised`, if it is a plain sum of two tensors.
  int residual_of(int64_t index, int normalised) const {
    const pt2::Node& node = graph_.nodes[index];
    if (program_.operators[index].name != "add" || node.inputs.size() != 2) return kNoValue;  // a third is `alpha`
    const int left = value_in(node.input("self"));
    const int right = value_in(node.input("other"));
    if (left == right) return kNoValue;
    if (left == normalised) return right;
    const bool hides_write = left != kNoValue && program_.operators[index].is_in_place && is_seen_after(left, index);
    return right == normalised && !hides_write ? left : kNoValue;
  }

  /// Whether a write to `value`'s memory by that node shows anywhere but in the node's result.
  bool is_seen_after(int value, int64_t index) const {
    return std::ranges::any_of(group_of(value).values, [&](int view) {
      return is_state(view) || (sharing_.made[view] < index && sharing_.last_use[view] > index);
    });
  }

  const Program& program_;
  const pt2::Graph& graph_;
  Sharing sharing_;
  std::vector<bool> only_products_read_;  ///< [values]
};

}  // namespace

std::vector<Pattern> find_patterns(const Program& program) {
  const Finder finder(program);
  std::vector<Pattern> patterns;
  for (const Block& block : program.blocks) {
    for (int64_t node = block.nodes.begin; node < block.nodes.end; ++node) {
      patterns.push_back(finder.starting_at(node, block));
    }
  }
  return patterns;
}

}  // namespace throng::exported
