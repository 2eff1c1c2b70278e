#include "tower/native/executor.hpp"

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <map>

#include "comm/collectives.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"
#include "kernels/network/activations.hpp"
#include "tower/native/operators/operators.hpp"

namespace throng {
namespace {

/// LibTorch records nothing for autograd, and reuses the memory of freed tensors.
struct PassScope {
  c10::InferenceMode no_autograd;
  CachingAllocatorScope allocator;
};

void execute(const CompiledNetwork& compiled, Pass& pass, const Instruction& instruction) {
  const Call call{compiled, pass, instruction.node, instruction.action == Instruction::Action::kReplay,
                  instruction.overwrites_input};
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
  const ImageSize size = network.framing.size;
  require(images.columns == size.bytes(), "images must have the network's size");
  require(embeddings.rows == images.rows && embeddings.columns == network.dimensions(),
          "each image must have an embedding");
  const size_t nodes = compiled.program.nodes.size();
  pass.outputs.resize(nodes);
  pass.gradients.resize(nodes);
  pass.moments.resize(nodes);
  pass.outputs[0] = at::empty({images.rows, size.height, size.width, 3},
                              tensor_options(compiled.method.space, compiled.method.activations));
  kernels::normalise_pixels(images, network.mean, network.deviation, network.settings.bgr, as_buffer(pass.outputs[0]));
  for (const Instruction& instruction : pass.training ? compiled.program.forward : compiled.program.evaluation) {
    execute(compiled, pass, instruction);
  }
  as_tensor(embeddings).copy_(as_rows(pass.outputs.back()));
}

class Executor final : public Tower {
 public:
  Executor(const NativeSpec& spec, const Method& method, const Device& device, const ExecutorOptions& options)
      : Tower(spec, method.products, device,
              options.batch > 0 ? Parameters::Use::kTraining : Parameters::Use::kEvaluation),
        network_(spec.network),
        options_(options),
        compiled_(network_, parameters, method, device, options.norm_ranks) {}

  void embed(const Batch& samples, Buffer embeddings) override {
    const PassScope scope;
    for (const Range rows : chunks({0, samples.size()}, options_.images_evaluated_together)) {
      Pass pass;
      run_forward(compiled_, pass, samples[kPixels].slice(rows), embeddings.slice(rows));
    }
  }

  void forward(const StepInputs& inputs, int64_t micro, const Batch& samples, Buffer embeddings) override {
    require(options_.norm_ranks == nullptr || samples.size() * options_.norm_ranks->size() == options_.batch,
            "a synchronised BatchNorm must get a rank's whole share at once");
    const PassScope scope;
    Pass& pass = awaiting_backward_[micro];
    pass = {true,
            micro * samples.size(),
            static_cast<double>(samples.size()) / options_.batch,
            {Random::for_purpose(options_.seed, "backbone drops"), inputs.on_device()}};
    run_forward(compiled_, pass, samples[kPixels], embeddings);
  }

  void backward(int64_t micro, Buffer gradient, const std::function<void(int entry)>& finished) override {
    const PassScope scope;
    auto held = awaiting_backward_.extract(micro);
    require(!held.empty(), "a backward pass must follow its forward pass");
    Pass& pass = held.mapped();
    pass.gradients.back() = as_tensor(gradient).clone().view_as(pass.outputs.back());  // operators work in place
    for (const Instruction& instruction : compiled_.program.backward) {
      execute(compiled_, pass, instruction);
      const int weight = network_.layers[compiled_.program.nodes[instruction.node].layer].weight;
      if (instruction.action == Instruction::Action::kBackward && weight != kNone) finished(weight);
    }
  }

 private:
  Network network_;
  ExecutorOptions options_;
  CompiledNetwork compiled_;
  std::map<int64_t, Pass> awaiting_backward_;  ///< by micro-batch
};

}  // namespace

std::unique_ptr<Tower> make_executor(const NativeSpec& spec, const Method& method, const Device& device,
                                     const ExecutorOptions& options) {
  return std::make_unique<Executor>(spec, method, device, options);
}

}  // namespace throng
