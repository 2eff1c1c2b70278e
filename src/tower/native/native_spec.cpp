#include "tower/native/native_spec.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "comm/collectives.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "tower/native/cost.hpp"
#include "tower/native/executor.hpp"
#include "tower/native/fusion_probe.hpp"

namespace throng {
namespace {

/// On a GPU, a timing decides between our BatchNorm kernels and LibTorch's. All ranks choose alike, so that none of
/// them is the slow one.
Method timed_method(const Deck& deck, const Device& device, Collectives& ranks) {
  Method method = choose_method(deck.backbone, deck.train.precision, device.space);
  if (method.fused || deck.backbone.operators != Operators::kAuto) return method;
  const auto mine = static_cast<float>(fused_kernel_speedup(device, method.activations, deck.train.micro_batch));
  const Array least = to_device(device, std::vector{mine});
  ranks.wait(ranks.all_reduce(least, Reduction::kMin));
  const float speedup = to_vector<float>(least)[0];
  method.fused = speedup > 1;
  log_info("the fused BatchNorm kernels run at {:.2f} times the stock operators' speed here: using the {}", speedup,
           method.fused ? "fused kernels" : "stock operators");
  return method;
}

/// A CPU gains nothing from activations that outgrow its caches, while a GPU needs many to be busy.
int64_t images_evaluated_together(const Network& network, Space space) {
  const int64_t elements = (space == Space::kCuda ? 256 : 8) * kMiB;
  int64_t largest = 1;
  for (const Layer& layer : network.layers) largest = std::max(largest, layer.shape.size());
  return std::max<int64_t>(1, elements / largest);
}

}  // namespace

NativeSpec::NativeSpec(Network described) : network(std::move(described)) {
  const BackboneSettings& settings = network.settings;
  architecture = settings.arch;
  summary = summary_of(network);
  fields = {{kPixels, DType::kUInt8, network.input_size * network.input_size * 3}};
  image = {network.input_size, settings.bgr, network.mean, network.deviation};
  dimensions = network.dimensions();
  entries = network.entries;
  metadata = {{"widths", fmt::format("{}", settings.widths)}, {"depths", fmt::format("{}", settings.depths)}};
  if (is_resnet(settings)) metadata["last_stride"] = std::to_string(settings.last_stride);
  if (!settings.fc) classifier_prefix = "fc.";
}

TowerCost NativeSpec::cost(const Deck& deck, Space space) const {
  return network_cost(network, choose_method(deck.backbone, deck.train.precision, space), deck.train.micro_batch);
}

std::unique_ptr<Tower> NativeSpec::for_training(const Deck& deck, const Device& device, Collectives& ranks) const {
  // Validation takes no more images at a time than training does, so that it fits in the memory that was planned.
  return make_executor(*this, timed_method(deck, device, ranks), device,
                       {.images_evaluated_together = deck.train.micro_batch,
                        .batch = deck.train.batch,
                        .seed = deck.seed,
                        .norm_ranks = deck.backbone.sync_batch_norm ? &ranks : nullptr});
}

std::unique_ptr<Tower> NativeSpec::for_evaluation(Precision precision, const Device& device) const {
  // How a model was run in training says nothing about the machine that evaluates it, so the method is the default.
  return make_executor(*this, choose_method({}, precision, device.space), device,
                       {.images_evaluated_together = images_evaluated_together(network, device.space)});
}

}  // namespace throng
