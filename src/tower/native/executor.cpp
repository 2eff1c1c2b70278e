#include "tower/native/executor.hpp"

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <map>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "device/cpu/arena.hpp"
#include "kernels/network/activations.hpp"
#include "kernels/network/batch_norm.hpp"
#include "tower/native/operators/operators.hpp"

namespace throng {
namespace {

/// LibTorch records nothing for autograd, and takes its memory from the arena.
struct PassScope {
  c10::InferenceMode no_autograd;
  ArenaScope arena;
};

int64_t widest_norm(const Network& network) {
  int64_t widest = 1;
  for (const Layer& layer : network.layers) {
    if (layer.kind == LayerKind::kBatchNorm) widest = std::max(widest, layer.shape.channels);
  }
  return widest;
}

void execute(const CompiledNetwork& compiled, Pass& pass, const Instruction& instruction) {
  const Call call{compiled, pass, instruction.node, instruction.action == Instruction::Action::kReplay};
  const Operator& chosen = operator_for(call);
  if (instruction.action == Instruction::Action::kBackward) {
    chosen.backward(call, pass.gradients[call.index]);
    pass.gradients[call.index].reset();
  } else {
    pass.outputs[call.index] = chosen.forward(call);
  }
  for (const int output : instruction.releases) pass.outputs[output].reset();
  beat();
}

void run_forward(const CompiledNetwork& compiled, Pass& pass, const Buffer& images, const Buffer& embeddings) {
  const Network& network = compiled.network;
  const int64_t side = network.input_size;
  require(images.columns == side * side * 3, "images have the network's size");
  require(embeddings.rows == images.rows && embeddings.columns == network.dimensions(), "each image has an embedding");
  const size_t nodes = compiled.program.nodes.size();
  pass.outputs.resize(nodes);
  pass.gradients.resize(nodes);
  pass.moments.resize(nodes);
  pass.outputs[0] =
      at::empty({images.rows, side, side, 3}, tensor_options(compiled.method.space, compiled.method.activations));
  kernels::normalise_pixels(images, network.mean, network.deviation, network.settings.bgr, as_buffer(pass.outputs[0]));
  for (const Instruction& instruction : pass.training ? compiled.program.forward : compiled.program.evaluation) {
    execute(compiled, pass, instruction);
  }
  as_tensor(embeddings).copy_(as_rows(pass.outputs.back()));
}

}  // namespace

struct Executor::State {
  CompiledNetwork compiled;
  std::map<int64_t, Pass> waiting;  ///< for their backward pass, by micro-batch
};

Executor::Executor(const Parameters& parameters, const Method& method, const Device& device, Collectives* norm_ranks) {
  const int64_t channels = widest_norm(parameters.network());
  state_ = std::make_unique<State>(
      CompiledNetwork{parameters.network(), parameters, method, compile(parameters.network(), method), norm_ranks,
                      Array(device, DType::kFloat32, kernels::norm_scratch_size(channels, device.space)),
                      Array(device, DType::kFloat64, 2, channels)});
}

Executor::~Executor() = default;

void Executor::evaluate(Buffer images, Buffer embeddings, int64_t images_together) {
  const PassScope scope;
  for (const Range rows : chunks({0, images.rows}, images_together)) {
    Pass pass;
    run_forward(state_->compiled, pass, images.slice(rows), embeddings.slice(rows));
  }
}

void Executor::forward(const MicroBatch& micro, Buffer images, Buffer embeddings) {
  require(!state_->waiting.contains(micro.index), "a micro-batch goes forward once a step");
  const PassScope scope;
  Pass& pass = state_->waiting[micro.index];
  pass = {true, micro.index * images.rows, static_cast<double>(images.rows) / micro.batch, micro.random};
  run_forward(state_->compiled, pass, images, embeddings);
}

void Executor::backward(int64_t micro, Buffer gradient, const std::function<void(int layer)>& reached) {
  const PassScope scope;
  auto held = state_->waiting.extract(micro);
  require(!held.empty(), "a backward pass follows its forward pass");
  Pass& pass = held.mapped();
  const Program& program = state_->compiled.program;
  pass.gradients.back() = as_tensor(gradient).clone().view_as(pass.outputs.back());  // operators work in place
  for (const Instruction& instruction : program.backward) {
    execute(state_->compiled, pass, instruction);
    if (instruction.action == Instruction::Action::kBackward) reached(program.nodes[instruction.node].layer);
  }
}

void Executor::forget() { state_->waiting.clear(); }

}  // namespace throng
