#include "tower/exported/fused.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/log.hpp"
#include "device/convolution.hpp"
#include "device/processor.hpp"

namespace throng::exported {
namespace {

using Kind = Pattern::Kind;

std::vector<int> values_of(const pt2::Node& node, const char* parameter) {
  return node.input(parameter) == nullptr ? std::vector<int>() : node.input(parameter)->values();
}

/// The example's sizes of an argument with four axes. Empty for any other, and for sizes whose products could overflow.
std::vector<int64_t> four_sizes(const pt2::Graph& graph, const pt2::Node& node, const char* parameter) {
  constexpr double kMostElements = 2e9;
  const std::vector<int> values = values_of(node, parameter);
  if (values.empty()) return {};
  const pt2::Value& value = graph.values[values.front()];
  if (value.shape.size() != 4 || value.example_elements() > kMostElements) return {};
  std::vector<int64_t> sizes(value.shape.size());
  std::ranges::transform(value.shape, sizes.begin(), &pt2::Dimension::example);
  return std::ranges::min(sizes) > 0 ? sizes : std::vector<int64_t>();
}

/// Of a stride or a padding.
int64_t first_size(const pt2::Node& node, const char* parameter, int64_t usual) {
  const pt2::Argument* given = node.input(parameter);
  if (given != nullptr && !given->items.empty()) given = &given->items.front();
  return given != nullptr && given->kind == pt2::Argument::Kind::kInteger ? given->integer : usual;
}

}  // namespace

at::Tensor FusedCall::uncast(const char* parameter) const {
  const std::vector<int> given = values_of(bound.program.graph.nodes[index], parameter);
  return given.empty() ? at::Tensor() : values[given.front()].toTensor();
}

at::Tensor FusedCall::total(const char* parameter) const {
  const std::vector<int> given = values_of(bound.program.graph.nodes[index], parameter);
  return given.empty() ? at::Tensor() : bound.gradients[given.front()];
}

std::optional<Fused> call_fused(const FusedCall& call) {
  switch (call.pattern().kind) {
    case Kind::kBatchNorm:
      return fused_batch_norm(call);
    case Kind::kLinear:
      return fused_linear(call);
    case Kind::kConvolution:
      return fused_convolution(call);
    case Kind::kAttention:
      return fused_attention(call);
    default:
      return std::nullopt;
  }
}

bool has_floats(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_floating_point() && tensor.scalar_type() != at::kDouble && tensor.numel() > 0;
}

DType stock_product_type(const Method& method, DType type) { return method.widens_products ? DType::kFloat32 : type; }

// LibTorch's 16-bit attention calls a library for each head's small products. Only a CPU's matrix units make up for
// that.
bool takes_fast_attention(const Method& method, const AttentionShape& shape, DType type) {
  const bool widens = stock_product_type(method, type) == DType::kFloat32 || !has_matrix_units();
  return widens && has_fast_attention(shape, DType::kFloat32, method.space);
}

int64_t fused_workspace_bytes(const Program& program, const Method& method, int64_t samples, bool trains) {
  if (!method.fuses) return 0;
  const pt2::Graph& graph = program.graph;
  const int64_t example_batch = std::max<int64_t>(1, graph.values[graph.input].shape[0].example);
  const std::vector<Pattern> patterns = find_patterns(program);
  int64_t most = 0;
  for (size_t index = 0; index < patterns.size(); ++index) {
    const pt2::Node& node = graph.nodes[index];
    const Kind kind = patterns[index].kind;
    if (kind != Kind::kConvolution && kind != Kind::kAttention) continue;
    const std::vector<int64_t> in = four_sizes(graph, node, kind == Kind::kAttention ? "query" : "input");
    if (in.empty()) continue;
    const int64_t images = ceil_div(in[0] * samples, example_batch);
    const DType type = node.is_fp32 ? DType::kFloat32 : method.type;
    if (kind == Kind::kAttention) {
      const AttentionShape shape{images, in[1], in[2], in[3]};
      if (!takes_fast_attention(method, shape, type)) continue;
      most = std::max(most, fast_attention_workspace_bytes(shape, trains));
      continue;
    }
    const std::vector<int64_t> filters = four_sizes(graph, node, "weight");
    const int64_t stride = first_size(node, "stride", 1);
    if (filters.empty() || stride < 1) continue;
    const ConvolutionShape shape{images,
                                 in[2],
                                 in[3],
                                 in[1],
                                 filters[0],
                                 filters[2],
                                 stride,
                                 first_size(node, "padding", 0),
                                 std::max<int64_t>(1, in[1] / filters[1])};
    const auto fast = fast_convolution(shape, method.space, {type, stock_product_type(method, type)});
    if (fast) most = std::max(most, fast->workspace_bytes());
  }
  return most;
}

void log_fused(const FusedCounts& counts, const std::string& what) {
  std::vector<std::string> parts;
  for (const auto& [name, count] : counts) parts.push_back(fmt::format("{} ({})", name, count));
  if (parts.empty()) return log_info("Throng's own kernels suit no part of {}, so it runs on LibTorch's.", what);
  log_info("Throng's own kernels take these parts of {}: {}. backbone.operators = \"stock\" turns them off.", what,
           fmt::join(parts, ", "));
}

}  // namespace throng::exported
