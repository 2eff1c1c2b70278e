#include "tower/replica.hpp"

#include "config/deck.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "kernels/network/flat_update.hpp"
#include "optim/buckets.hpp"
#include "tower/native/executor.hpp"
#include "tower/native/fusion_probe.hpp"
#include "tower/stored_tower.hpp"

namespace throng {
namespace {

constexpr double kStatisticsRate = 0.1;  ///< PyTorch's `momentum`

Collectives* norm_ranks(const Deck& deck, Collectives& ranks) {
  if (!deck.backbone.sync_batch_norm) return nullptr;
  if (deck.train.batch % ranks.size() != 0) {
    deck.refuse("train.batch", fmt::format("must be a multiple of the {} backbone ranks, for backbone.sync_batch_norm.",
                                           ranks.size()));
  }
  return &ranks;
}

/// All ranks choose alike, so that none of them is the slow one.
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

}  // namespace

struct Replica::Parts {
  Parts(const Deck& run, const Device& on, Collectives& backbone_ranks)
      : deck(run),
        device(on),
        ranks(backbone_ranks),
        network(describe_network(deck.backbone, deck.data.size)),
        method(timed_method(deck, device, ranks)),
        parameters(network, method, device, Parameters::Use::kTraining),
        optimiser(deck.optimizer, parameters, device),
        buckets(parameters.gradients, deck.train.bf16_gradients, device, ranks),
        executor(parameters, method, device, norm_ranks(deck, ranks)),
        norm_scratch(device, DType::kFloat32, parameters.gradients.rows) {}

  Deck deck;
  Device device;
  Collectives& ranks;
  Network network;
  Method method;
  Parameters parameters;
  Optimiser optimiser;
  Buckets buckets;
  Executor executor;
  Array norm_scratch;
  Random step_random;
  bool gradients_are_zero = true;
  bool frozen = false;  ///< this step is one of backbone.freeze_steps
};

Replica::Replica(const Deck& deck, const Device& device, Collectives& backbone_ranks)
    : parts_(std::make_unique<Parts>(deck, device, backbone_ranks)) {
  parts_->parameters.initialise(deck.seed);
}

Replica::~Replica() = default;

void Replica::begin_step(int64_t step) {
  parts_->executor.forget();
  parts_->frozen = step <= parts_->deck.backbone.freeze_steps;
  parts_->step_random = Random(parts_->deck.seed, "backbone drops", step);
  if (!parts_->gradients_are_zero) fill(parts_->parameters.gradients, 0);
  parts_->gradients_are_zero = false;
  fill(parts_->parameters.batch_statistics, 0);
}

void Replica::forward(int64_t micro, Buffer images, Buffer embeddings) {
  if (parts_->frozen) return embed(images, embeddings);
  const int64_t batch = parts_->deck.train.batch;
  require(!parts_->deck.backbone.sync_batch_norm || images.rows * parts_->ranks.size() == batch,
          "a synchronised BatchNorm gets a rank's whole share at once");
  parts_->executor.forward({micro, batch, parts_->step_random}, images, embeddings);
}

void Replica::backward(int64_t micro, Buffer gradient, bool last) {
  if (parts_->frozen) return;
  parts_->executor.backward(micro, gradient, [&](int layer) {
    if (last) parts_->buckets.ready_from(parts_->parameters.layout().first_row_of_layer[layer]);
  });
}

void Replica::reduce_gradients(Buffer squared_norm) {
  if (parts_->frozen) return fill(squared_norm, 0);
  const Parameters& parameters = parts_->parameters;
  parts_->buckets.finish();
  parts_->ranks.wait(parts_->ranks.all_reduce(parameters.batch_statistics, Reduction::kSum));
  kernels::guarded_squared_norm(parameters.gradients, parameters.batch_statistics, parts_->norm_scratch, squared_norm);
}

void Replica::update(double lr, double factor) {
  if (parts_->frozen) return;
  Parameters& parameters = parts_->parameters;
  parts_->optimiser.update(lr, factor);
  parts_->gradients_are_zero = true;
  kernels::move_statistics(parameters.statistics, parameters.batch_statistics, kStatisticsRate);
  ++parameters.batches_tracked;
}

int64_t Replica::input_size() const { return parts_->network.input_size; }

int64_t Replica::dimensions() const { return parts_->network.dimensions(); }

void Replica::embed(Buffer images, Buffer embeddings) {
  // No more at a time than training holds, so that evaluation fits in the memory that was planned.
  parts_->executor.evaluate(images, embeddings, parts_->deck.train.micro_batch);
}

void Replica::load(const Model& model) { parts_->parameters.load(model); }

Model Replica::model() const { return parts_->parameters.model(); }

void Replica::restore(const CheckpointReader& checkpoint) {
  read_backbone(checkpoint, parts_->deck.optimizer.kind, parts_->parameters, parts_->optimiser);
}

void Replica::broadcast_state() {
  Parameters& parameters = parts_->parameters;
  Optimiser& optimiser = parts_->optimiser;
  const Array counts = to_device(parts_->device, std::vector{parameters.batches_tracked, optimiser.updates});
  std::vector<Buffer> arrays{counts, parameters.weights, parameters.statistics};
  arrays.insert(arrays.end(), optimiser.moments.begin(), optimiser.moments.end());
  for (const Buffer& array : arrays) {
    parts_->ranks.wait(parts_->ranks.broadcast(array, /*root=*/0));
    beat();
  }
  parts_->ranks.synchronise();
  const std::vector<int64_t> received = to_vector<int64_t>(counts);
  parameters.batches_tracked = received[0];
  optimiser.updates = received[1];
  parameters.refresh_narrowed();
}

void save_backbone(CheckpointWriter& writer, const Deck& deck, const Replica* replica) {
  if (replica == nullptr) {
    return add_backbone(writer, describe_network(deck.backbone, deck.data.size), deck.optimizer.kind, 0, nullptr,
                        nullptr);
  }
  const Replica::Parts& parts = *replica->parts_;
  add_backbone(writer, parts.network, deck.optimizer.kind, parts.ranks.size(), &parts.parameters, &parts.optimiser);
}

}  // namespace throng
