#include "tower/native/native_spec.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "comm/collectives.hpp"
#include "core/log.hpp"
#include "device/device.hpp"
#include "tower/common_rules.hpp"
#include "tower/native/cost.hpp"
#include "tower/native/executor.hpp"
#include "tower/native/norm_timing.hpp"

namespace throng {
namespace {

Method training_method(const Network& network, const Deck& deck, const Device& device, Collectives& ranks) {
  Method method = choose_method(deck.backbone, deck.train.precision, device.space);
  if (!is_chosen_by_timing(deck.backbone, device.space)) return method;
  if (kind_of(device) == "simulated") {
    log_info("the simulated GPU uses the fused BatchNorm kernels without a timing. backbone.operators overrides this");
    method.fused = true;
  } else {
    method.fused = fused_norms_are_faster(network, method, device, deck.train.micro_batch, ranks);
  }
  return method;
}

/// How a model was run in training says nothing about the machine that evaluates it, so the method is the default. No
/// timing is needed: without sums to take, a fused norm and what follows it are a single pass over memory.
Method evaluation_method(Precision precision, Space space) {
  return choose_method({.operators = Operators::kFused}, precision, space);
}

int64_t images_evaluated_together(const Network& network, Space space) {
  int64_t largest = 1;
  for (const Layer& layer : network.layers) largest = std::max(largest, layer.shape.size());
  return std::max<int64_t>(1, elements_evaluated_together(space) / largest);
}

}  // namespace

NativeSpec::NativeSpec(Network described) : network(std::move(described)) {
  const BackboneSettings& settings = network.settings;
  architecture = settings.arch;
  summary = summary_of(network);
  fields = {{kPixels, DType::kUInt8, network.framing.size.bytes()}};
  image = {network.framing, settings.bgr, network.mean, network.deviation};
  dimensions = network.dimensions();
  entries = network.entries;
  metadata = {{"widths", fmt::format("{}", settings.widths)}, {"depths", fmt::format("{}", settings.depths)}};
  if (is_resnet(settings)) metadata["last_stride"] = std::to_string(settings.last_stride);
  if (!settings.fc) classifier_prefix = "fc.";
}

TowerCost NativeSpec::cost(const Deck& deck, Space space) const {
  Method method = choose_method(deck.backbone, deck.train.precision, space);
  TowerCost cost = network_cost(network, method, deck.train.micro_batch);
  if (!is_chosen_by_timing(deck.backbone, space)) return cost;
  method.fused = true;  // the plan must hold for either choice
  const TowerCost fused = network_cost(network, method, deck.train.micro_batch);
  const int64_t peak_bytes =
      std::max(cost.activation_bytes + cost.workspace_bytes, fused.activation_bytes + fused.workspace_bytes);
  cost.activation_bytes = std::max(cost.activation_bytes, fused.activation_bytes);
  cost.workspace_bytes = peak_bytes - cost.activation_bytes;
  return cost;
}

TowerCost NativeSpec::evaluation_cost(Precision precision, Space space, int64_t samples) const {
  return network_evaluation_cost(network, evaluation_method(precision, space),
                                 std::min(samples, images_evaluated_together(network, space)));
}

std::unique_ptr<Tower> NativeSpec::for_training(const Deck& deck, const Device& device, Collectives& ranks) const {
  // Validation takes no more images at a time than training does, so that it fits in the memory that was planned.
  return make_executor(*this, training_method(network, deck, device, ranks), device,
                       {.images_evaluated_together = deck.train.micro_batch,
                        .batch = deck.train.batch,
                        .seed = deck.seed,
                        .norm_ranks = deck.backbone.sync_batch_norm ? &ranks : nullptr});
}

std::unique_ptr<Tower> NativeSpec::for_evaluation(Precision precision, const Device& device) const {
  return make_executor(*this, evaluation_method(precision, device.space), device,
                       {.images_evaluated_together = images_evaluated_together(network, device.space)});
}

}  // namespace throng
