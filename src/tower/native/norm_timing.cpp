#include "tower/native/norm_timing.hpp"

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "comm/collectives.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "device/device_timer.hpp"
#include "kernels/runtime.hpp"
#include "tower/native/operators/operators.hpp"

namespace throng {
namespace {

using Action = Instruction::Action;

constexpr int kRounds = 4;  ///< the first also allocates, and loads the kernels
/// The instructions that are timed together. Their launches are few enough for a GPU's queue to hold them all.
constexpr int64_t kStretch = 16;
constexpr int64_t kCudnnBackend = 1;  ///< as at::_batch_norm_impl_index numbers them

/// Times work as the device runs it back to back, which is how a step's graph runs it. The device is kept busy while
/// the host queues the work, so that it never waits for the host between the two marks.
class DeviceStopwatch {
 public:
  explicit DeviceStopwatch(const Device& device) : device_(device), sink_(device, DType::kInt32, 1) {}

  template <class Work>
  double seconds_of(const Work& work) {
    if (device_.space == Space::kCuda) kernels::keep_busy(delay_, sink_);
    const DeviceMark start(device_);
    work();
    const DeviceMark end(device_);
    if (start.reached()) delay_ = std::min(2 * delay_, kLongestDelay);  // the host was late, so this time is too long
    end.wait();
    beat();
    return end.seconds_since(start);
  }

 private:
  static constexpr int kLongestDelay = 1 << 19;

  Device device_;
  Array sink_;
  int delay_ = kLongestDelay / 8;
};

/// By layer: whether it is a BatchNorm, or would be fused into one.
std::vector<bool> layers_of_norms(const Network& network) {
  std::vector<bool> found(network.layers.size());
  for (const Node& node : compile(network, {.fused = true}).nodes) {
    if (network.layers[node.layer].kind != LayerKind::kBatchNorm) continue;
    found[node.layer] = true;
    if (node.activation != kNone || node.other != kNone) found[node.layer + 1] = true;
  }
  return found;
}

/// A training pass in which the other layers allocate their results and leave them as they are. No kernel's time
/// depends on the values.
class NormPass {
 public:
  NormPass(const CompiledNetwork& compiled, int64_t images)
      : compiled_(compiled), images_(images), of_norms_(layers_of_norms(compiled.network)) {
    const size_t nodes = compiled.program.nodes.size();
    pass_.training = true;
    pass_.outputs.resize(nodes);
    pass_.gradients.resize(nodes);
    pass_.moments.resize(nodes);
    pass_.outputs.front() = like_output(0);
    pass_.gradients.back() = like_output(static_cast<int>(nodes) - 1);
  }

  void execute(const Instruction& instruction) {
    const Call call{compiled_, pass_, instruction.node, instruction.action == Action::kReplay};
    const bool computes = of_norms_[call.node().layer];
    if (instruction.action != Action::kBackward) {
      pass_.outputs[call.index] = computes ? operator_for(call).forward(call) : like_output(call.index);
      if (!call.is_replay && call.layer().kind == LayerKind::kBatchNorm) {
        work_.elements += call.input().numel();
        work_.cudnn_norms += pass_.moments[call.index].backend == kCudnnBackend ? 1 : 0;
      }
    } else {
      if (computes) operator_for(call).backward(call, pass_.gradients[call.index]);
      for (const int input : {call.node().input, call.node().other}) {
        if (input > 0 && !pass_.gradients[input].defined()) pass_.gradients[input] = like_output(input);
      }
      pass_.gradients[call.index].reset();
    }
    for (const int output : instruction.releases) pass_.outputs[output].reset();
  }

  /// All but the seconds.
  const NormTiming& work() const { return work_; }

 private:
  at::Tensor like_output(int node) const {
    const Layer& layer = compiled_.network.layers[compiled_.program.nodes[node].layer];
    const int64_t width = layer.shape.width;  // 1 where tokens are masked
    return at::empty({images_, layer.training_pixels / width, width, layer.shape.channels},
                     tensor_options(compiled_.method.space, compiled_.method.type_of(layer)));
  }

  const CompiledNetwork& compiled_;
  int64_t images_;
  std::vector<bool> of_norms_;
  Pass pass_;
  NormTiming work_;
};

}  // namespace

NormTiming time_norms(const Network& network, const Method& method, const Device& device, int64_t images) {
  const Parameters parameters(network.entries, method.products, device, Parameters::Use::kTraining);
  const CompiledNetwork compiled(network, parameters, method, device);
  std::vector<Instruction> instructions = compiled.program.forward;
  instructions.insert(instructions.end(), compiled.program.backward.begin(), compiled.program.backward.end());
  const std::vector<Range> stretches = chunks({0, std::ssize(instructions)}, kStretch);

  DeviceStopwatch stopwatch(device);
  const c10::InferenceMode no_autograd;
  NormTiming timing;
  // A late host or another process can only add to a time, so each stretch counts with its least.
  std::vector<double> least(stretches.size(), std::numeric_limits<double>::infinity());
  for (int round = 0; round < kRounds; ++round) {
    NormPass pass(compiled, images);
    for (size_t index = 0; index < stretches.size(); ++index) {
      const double seconds = stopwatch.seconds_of([&] {
        for (int64_t at = stretches[index].begin; at < stretches[index].end; ++at) pass.execute(instructions[at]);
      });
      least[index] = std::min(least[index], seconds);
    }
    timing = pass.work();
  }
  timing.seconds = std::accumulate(least.begin(), least.end(), 0.0);
  return timing;
}

bool fused_norms_are_faster(const Network& network, Method method, const Device& device, int64_t images,
                            Collectives& ranks) {
  method.fused = false;
  const NormTiming stock = time_norms(network, method, device, images);
  method.fused = true;
  const NormTiming fused = time_norms(network, method, device, images);
  // All ranks choose alike, so that none of them is the slow one.
  const Array least = to_device(device, std::vector{static_cast<float>(stock.seconds / fused.seconds)});
  ranks.wait(ranks.all_reduce(least, Reduction::kMin));
  ranks.synchronise();
  const float speedup = to_vector<float>(least)[0];
  log_info(
      "a micro-batch's BatchNorms take {:.2f} ms fused, and {:.2f} ms with the stock operators, which give {} of them "
      "to "
      "cuDNN. The least speed-up on any rank is {:.2f}: using backbone.operators = \"{}\". Set that key to choose "
      "yourself",
      1e3 * fused.seconds, 1e3 * stock.seconds, stock.cudnn_norms, speedup, speedup > 1 ? "fused" : "stock");
  return speedup > 1;
}

}  // namespace throng
