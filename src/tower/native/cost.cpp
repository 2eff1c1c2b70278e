#include "tower/native/cost.hpp"

#include <memory>

#include "core/block_placer.hpp"
#include "tower/layers/attention.hpp"

namespace throng {
namespace {

using Action = Instruction::Action;

/// Runs a program with sizes in place of tensors. It allocates and frees them in the order of the operators, and places
/// them as the CPU's allocator does, so the gaps between them count too.
class MemorySimulation {
 public:
  MemorySimulation(const Network& network, const Method& method, int64_t images)
      : network_(network),
        method_(method),
        images_(images),
        program_(compile(network, method)),
        outputs_(program_.nodes.size()),
        gradients_(program_.nodes.size()) {
    outputs_[0] = allocate(bytes(network.layers[0]));
  }

  void evaluate() {
    for (const Instruction& instruction : program_.evaluation) follow(instruction);
  }

  void train() {
    for (const Instruction& instruction : program_.forward) follow(instruction);
    held_bytes_ = placer_.bytes_in_use();
    gradients_.back() = allocate(bytes(network_.layers.back()));
    for (const Instruction& instruction : program_.backward) follow(instruction);
  }

  int64_t held_bytes() const { return held_bytes_; }
  int64_t peak_bytes() const { return placer_.extent(); }
  double flops_per_image() const { return flops_; }

 private:
  using Block = std::shared_ptr<void>;

  Block allocate(int64_t size) {
    return {this, [this, offset = placer_.place(size)](void* /*unused*/) { placer_.remove(offset); }};
  }

  int64_t bytes(const Layer& layer, int64_t images, DType type) const {
    return images * layer.training_pixels * layer.shape.channels * size_of(type);
  }
  int64_t bytes(const Layer& layer) const { return bytes(layer, images_, method_.type_of(layer)); }

  static bool multiplies(const Layer& layer) {
    return layer.kind == LayerKind::kConvolution || layer.kind == LayerKind::kLinear ||
           layer.kind == LayerKind::kAttention;
  }

  double forward_flops(const Layer& layer) const {
    const auto pixels = static_cast<double>(layer.training_pixels);
    if (layer.kind == LayerKind::kAttention) return 4 * pixels * pixels * layer.shape.channels;
    return 2 * pixels * network_.entries[layer.weight].size();
  }

  double backward_flops(const Layer& layer) const {
    if (layer.kind != LayerKind::kAttention) return (layer.input > 0 ? 2 : 1) * forward_flops(layer);
    // Attention makes five products for the forward pass's two. LibTorch's repeats those two first.
    return (takes_fast_attention(method_, layer) ? 2.5 : 3.5) * forward_flops(layer);
  }

  void follow(const Instruction& instruction) {
    const Node& node = program_.nodes[instruction.node];
    if (instruction.action == Action::kBackward) {
      backward(node, gradients_[instruction.node]);
      gradients_[instruction.node].reset();
    } else if (instruction.overwrites_input && outputs_[node.input].use_count() == 1) {
      outputs_[instruction.node] = outputs_[node.input];
    } else {
      outputs_[instruction.node] = forward(node);
    }
    for (const int output : instruction.releases) outputs_[output].reset();
  }

  /// Allocates a product's result, forward or backward, among the temporary copies that its operator makes.
  Block product(const Layer& layer, bool is_backward) {
    const Layer& input = network_.layers[layer.input];
    const Layer& result = is_backward ? input : layer;
    const DType type = method_.product_type_of(layer);
    const bool widened = type != method_.type_of(layer);
    const int64_t images = image_groups(method_, layer, input.shape, images_).largest();
    flops_ += is_backward ? backward_flops(layer) : forward_flops(layer);

    if (const auto fast = fast_convolution(method_, layer, input.shape, images_)) {
      Block output = allocate(bytes(result));
      const Block workspace = allocate(fast->workspace_bytes());
      return output;
    }
    if (is_backward && multiplies_patches(method_, layer, input.shape)) multiply_patches(layer, input.shape);
    std::vector<Block> copies;
    if (type != method_.type_of(input)) copies.push_back(allocate(bytes(input, images, type)));
    if (widened && is_backward) copies.push_back(allocate(bytes(layer, images, type)));
    const bool attends_fast = takes_fast_attention(method_, layer);
    if (layer.kind == LayerKind::kAttention && is_backward && !attends_fast) {
      // The output again, and the gradients of q, k and v.
      for (int count = 0; count < 4; ++count) copies.push_back(allocate(bytes(layer, images, type)));
    }
    Block output = allocate(bytes(result, images, type));
    if (attends_fast) {
      const AttentionShape shape{images, layer.groups, layer.training_pixels, layer.shape.channels / layer.groups};
      copies.push_back(allocate(fast_attention_workspace_bytes(shape, is_backward)));
    }
    if (layer.kind == LayerKind::kConvolution) {  // LibTorch reorders the filters, and then their gradient
      const int64_t filters = network_.entries[layer.weight].size() * size_of(type);
      for (int count = is_backward ? 2 : 1; count > 0; --count) copies.push_back(allocate(filters));
    }
    if (type == method_.type_of(result)) return output;
    copies.clear();
    return allocate(bytes(result));
  }

  /// The temporary memory of a convolution that multiplies_patches().
  void multiply_patches(const Layer& layer, const Shape& input) {
    const int64_t pixel_bytes = input.channels * size_of(DType::kBFloat16);
    Block padded =
        allocate(images_ * (input.height + 2 * layer.padding) * (input.width + 2 * layer.padding) * pixel_bytes);
    const Block patches = allocate(images_ * layer.shape.pixels() * layer.kernel.pixels() * pixel_bytes);
    padded.reset();
    const int64_t weights = network_.entries[layer.weight].size();
    const Block gradient = allocate(weights * size_of(DType::kBFloat16));
    const Block widened = allocate(weights * size_of(DType::kFloat32));
  }

  Block forward(const Node& node) {
    const Layer& layer = network_.layers[node.layer];
    if (multiplies(layer)) return product(layer, /*is_backward=*/false);
    if (layer.kind == LayerKind::kFlatten) return outputs_[node.input];
    const Block temporary = allocate(temporary_bytes(layer));
    return allocate(bytes(layer));
  }

  /// The temporary memory of an operator other than a product.
  int64_t temporary_bytes(const Layer& layer) const {
    if (layer.kind == LayerKind::kMaxPool && layer.kernel.pixels() > 1) return bytes(layer, images_, DType::kInt64);
    return layer.kind == LayerKind::kLayerNorm ? bytes(layer, images_, DType::kFloat32) : 0;
  }

  void backward(const Node& node, const Block& gradient) {
    const Layer& layer = network_.layers[node.layer];
    const Layer& input = network_.layers[layer.input];
    if (node.other != kNone) add_gradient(node.other, gradient, bytes(layer));
    if (multiplies(layer)) return add_gradient(node.input, product(layer, /*is_backward=*/true), bytes(input));
    if (layer.kind == LayerKind::kBatchNorm && method_.fused) {
      gradients_[node.input] = gradient.use_count() == 1 ? gradient : allocate(bytes(input));
      return;
    }
    const bool passes_on = layer.kind == LayerKind::kAdd || layer.kind == LayerKind::kFlatten ||
                           (method_.fused && works_in_place(layer.kind) && gradient.use_count() == 1);
    const Block temporary = allocate(layer.kind == LayerKind::kPRelu ? bytes(layer) : temporary_bytes(layer));
    add_gradient(node.input, passes_on && layer.fp32 == input.fp32 ? gradient : allocate(bytes(input)), bytes(input));
  }

  void add_gradient(int node, const Block& gradient, int64_t size) {
    Block& so_far = gradients_[node];
    if (so_far.use_count() != 1) so_far = so_far ? allocate(size) : gradient;
  }

  const Network& network_;
  Method method_;
  int64_t images_;
  Program program_;
  BlockPlacer placer_;
  std::vector<Block> outputs_;
  std::vector<Block> gradients_;
  int64_t held_bytes_ = 0;
  double flops_ = 0;
};

}  // namespace

TowerCost network_cost(const Network& network, const Method& method, int64_t micro_batch) {
  MemorySimulation simulation(network, method, micro_batch);
  simulation.train();
  return {.product_type = method.products,
          .activation_bytes = simulation.held_bytes(),
          .workspace_bytes = simulation.peak_bytes() - simulation.held_bytes(),
          .flops_per_sample = simulation.flops_per_image()};
}

TowerCost network_evaluation_cost(Network network, const Method& method, int64_t images) {
  for (Layer& layer : network.layers) layer.training_pixels = layer.shape.pixels();  // no token is masked
  MemorySimulation simulation(network, method, images);
  simulation.evaluate();
  return {.product_type = method.products,
          .workspace_bytes = simulation.peak_bytes(),
          .flops_per_sample = simulation.flops_per_image()};
}

}  // namespace throng
