#include "tower/exported/side_passes.hpp"

#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <ranges>

#include "core/error.hpp"
#include "tower/exported/interpreter.hpp"

namespace throng::exported {
namespace {

using Role = Entry::Role;

bool takes_gradient(const c10::IValue& value) { return value.isTensor() && value.toTensor().requires_grad(); }

}  // namespace

SidePasses::SidePasses(const Model& model, const Side& side, const Binding& binding, const Method& method, bool trains,
                       const std::function<void()>& after_block)
    : model_(model),
      side_(side),
      binding_(binding),
      method_(method),
      after_block_(after_block),
      has_trained_entry_(model.has_trained_entry(side)),
      evaluation_(binding.bind(side.evaluation)) {
  if (trains && side.own_training) own_training_.emplace(binding.bind(*side.own_training));
}

at::Tensor SidePasses::embed(at::Tensor input) const {
  const Program& program = evaluation_.program;
  const int64_t rows = input.size(0);
  Frame frame{evaluation_.values};
  frame.values[program.graph.input] = std::move(input);
  for (const Block& block : program.blocks) {
    run_nodes(evaluation_, block.nodes, method_, frame);
    if (after_block_) after_block_();
  }
  return embeddings_in(frame.values[program.graph.embeddings], rows);
}

at::Tensor SidePasses::forward(Pass& pass, const at::Tensor& statistics, bool keeps) const {
  const Program& program = training().program;
  for (const Block& block : program.blocks) {
    run_block(block, pass, statistics);
    if (method_.recomputes || !keeps) pass.roots.clear();
    for (int64_t node = block.nodes.begin; !keeps && node < block.nodes.end; ++node) {
      for (const int value : program.releases[node]) pass.crossing.erase(value);
    }
    if (after_block_) after_block_();
  }
  at::Tensor embeddings = embeddings_in(pass.crossing.at(program.graph.embeddings), pass.rows).detach();
  if (!keeps) pass.crossing.clear();
  return embeddings;
}

void SidePasses::backward(Pass& pass, const at::Tensor& gradient,
                          const std::function<void(int entry)>& finished) const {
  const Program& program = training().program;
  const at::Tensor embeddings = pass.crossing.at(program.graph.embeddings).toTensor();
  if (embeddings.requires_grad()) {
    pass.gradients[program.graph.embeddings] =
        gradient.to(embeddings.scalar_type()).contiguous().view(embeddings.sizes());
  }
  const at::Tensor statistics = method_.recomputes ? binding_.copy_of_statistics() : at::Tensor();
  for (const Block& block : std::views::reverse(program.blocks)) {
    const bool has_gradient =
        std::ranges::any_of(block.outputs, [&](int value) { return pass.gradients.contains(value); });
    for (const int value : block.outputs) pass.crossing.erase(value);
    if (has_gradient && method_.recomputes) run_block(block, pass, statistics);
    differentiate(block, pass);
    for (const int entry : entries_of(block)) {
      if (block.nodes.shifted(side_.first_order).contains(model_.entries[entry].order_of_use)) finished(entry);
    }
    if (after_block_) after_block_();
  }
}

at::Tensor SidePasses::embeddings_in(const c10::IValue& output, int64_t rows) const {
  const int64_t dimensions = model_.dimensions();
  if (!output.isTensor() || output.toTensor().dim() < 2 || output.toTensor().size(0) != rows ||
      output.toTensor().numel() != rows * dimensions) {
    throw InputError("{} does not give {} dimensions for each of {} {}. Does it squeeze() its batch away?",
                     model_.archive.what(), dimensions, rows, &side_ == &model_.image ? "images" : "captions");
  }
  return output.toTensor().reshape({rows, dimensions});
}

std::set<int> SidePasses::entries_of(const Block& block) const {
  std::set<int> entries;
  for (const int value : block.state) {
    const int entry = training().entries[value];
    if (entry != kNone && model_.entries[entry].role == Role::kTrained) entries.insert(entry);
  }
  return entries;
}

// Autograd records the block even if it will be run again, since LibTorch picks some kernels by that.
void SidePasses::run_block(const Block& block, Pass& pass, const at::Tensor& statistics) const {
  const Bound& bound = training();
  const Program& program = bound.program;
  Frame frame{std::vector<c10::IValue>(program.graph.values.size()), pass.draws};
  if (&block == &program.blocks.front()) frame.values[program.graph.input] = pass.make_input();
  for (const int value : block.inputs) frame.values[value] = pass.crossing.at(value);
  for (const int value : block.state) {
    const int entry = bound.entries[value];
    const bool is_statistic = entry != kNone && model_.entries[entry].role == Role::kStatistic;
    frame.values[value] = is_statistic ? binding_.statistic_in(statistics, entry) : bound.values[value];
  }
  run_nodes(bound, block.nodes, method_, frame);
  for (const auto& [name, count] : frame.fused) pass.fused[name] += count;
  for (const int value : block.outputs) {
    const c10::IValue& output = frame.values[value];
    pass.crossing[value] = takes_gradient(output) ? c10::IValue(output.toTensor().detach().requires_grad_()) : output;
    if (takes_gradient(output)) pass.roots[value] = output.toTensor();
  }
}

void SidePasses::differentiate(const Block& block, Pass& pass) const {
  Tensors roots;
  Tensors root_gradients;
  for (const int value : block.outputs) {
    pass.crossing.erase(value);
    auto root = pass.roots.extract(value);
    auto gradient = pass.gradients.extract(value);
    if (root.empty() || gradient.empty()) continue;
    roots.push_back(std::move(root.mapped()));
    root_gradients.push_back(std::move(gradient.mapped()));
  }
  std::vector<int> inputs;
  std::ranges::copy_if(block.inputs, std::back_inserter(inputs),
                       [&](int value) { return takes_gradient(pass.crossing.at(value)); });
  Tensors leaves;
  for (const int value : inputs) leaves.push_back(pass.crossing.at(value).toTensor());
  Tensors totals;
  for (const int entry : entries_of(block)) {
    for (const at::Tensor& leaf : {binding_.weight(entry).value, binding_.weight(entry).narrowed}) {
      if (!leaf.defined()) continue;
      leaves.push_back(leaf);
      totals.push_back(binding_.weight(entry).gradient);
    }
  }
  if (roots.empty() || leaves.empty()) return;

  const Tensors found = gradients_of(block, roots, leaves, root_gradients);
  for (size_t leaf = 0; leaf < found.size(); ++leaf) {
    if (!found[leaf].defined()) continue;
    if (leaf >= inputs.size()) {
      totals[leaf - inputs.size()].add_(found[leaf]);
    } else {
      at::Tensor& so_far = pass.gradients[inputs[leaf]];
      so_far = so_far.defined() ? so_far.add(found[leaf]) : found[leaf];
    }
  }
}

Tensors SidePasses::gradients_of(const Block& block, const Tensors& roots, const Tensors& leaves,
                                 const Tensors& root_gradients) const {
  try {
    return torch::autograd::grad(roots, leaves, root_gradients, /*retain_graph=*/false, /*create_graph=*/false,
                                 /*allow_unused=*/true);
  } catch (const std::exception& error) {
    if (!is_fault_of_graph(error)) throw;
    const std::vector<pt2::Node>& nodes = training().program.graph.nodes;
    throw InputError("the backward pass of {} fails between {} and {}: {}. Check that PyTorch trains the model.",
                     model_.archive.what(), nodes[block.nodes.begin].describe(), nodes[block.nodes.end - 1].describe(),
                     message_of(error));
  }
}

}  // namespace throng::exported
