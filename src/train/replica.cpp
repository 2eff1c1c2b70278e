#include "train/replica.hpp"

#include <cmath>

#include "core/activity.hpp"
#include "core/launches.hpp"
#include "core/log.hpp"
#include "kernels/network/flat_update.hpp"
#include "optim/layer_decay.hpp"
#include "tower/locking.hpp"
#include "tower/tower_checkpoint.hpp"

namespace throng {

Replica::Replica(const Deck& deck, const TowerSpec& spec, Range samples, int64_t micro_batch, const Device& device,
                 Collectives& ranks, const StepInputs& inputs)
    : freeze_steps_(deck.backbone.freeze_steps),
      counts_batches_(!deck.backbone.freeze_norm_stats),
      micro_batch_(micro_batch),
      first_micro_(samples.begin / micro_batch),
      device_(device),
      ranks_(ranks),
      inputs_(inputs),
      tower_(spec.for_training(deck, device, ranks)),
      parameters_(tower_->parameters),
      optimiser_(deck.optimizer, parameters_, device),
      buckets_(parameters_.gradients, deck.train.bf16_gradients, device, ranks),
      norm_scratch_(device, DType::kFloat32, parameters_.gradients.rows) {
  parameters_.initialise(deck.seed);
  if (deck.train.ema > 0) average_.emplace(deck.train.ema, parameters_, device);
  if (!deck.backbone.lock.empty()) log_line(describe_locked(spec.entries));
  if (deck.optimizer.layer_decay != 1) log_line(describe_layer_decay(spec.entries, deck.optimizer.layer_decay));
  if (device.space == Space::kHost) return;
  for (const Field& field : spec.fields) {
    device_fields_[field.name] = Array(device, field.type, samples.size(), field.columns);
  }
}

void Replica::begin_step(const Batch& batch) {
  if (average_) average_->begin();
  batch_ = batch;
  for (const auto& [name, on_device] : device_fields_) {
    copy(batch[name], on_device);
    batch_.fields[name] = on_device;
  }
  if (!gradients_are_zero_) fill(parameters_.gradients, 0);
  gradients_are_zero_ = false;
  fill(parameters_.batch_statistics, 0);
}

void Replica::forward(int64_t micro, Buffer embeddings) {
  const Batch samples = samples_of(micro);
  if (is_frozen()) return tower_->embed(samples, embeddings);
  tower_->forward(inputs_, first_micro_ + micro, samples, embeddings);
}

void Replica::forward_and_forget(int64_t micro, Buffer embeddings) {
  tower_->forward_and_forget(inputs_, first_micro_ + micro, samples_of(micro), embeddings);
}

void Replica::forward_again(int64_t micro) { tower_->forward_again(inputs_, first_micro_ + micro, samples_of(micro)); }

void Replica::backward(int64_t micro, Buffer gradient, bool starts_reducing) {
  if (is_frozen()) return;
  if (micro == 0) buckets_.begin_step();
  tower_->backward(first_micro_ + micro, gradient, [&](int entry) {
    if (starts_reducing) buckets_.ready_from(parameters_.layout().rows[entry].begin);
  });
}

void Replica::reduce_gradients(Buffer squared_norm) {
  if (is_frozen()) return fill(squared_norm, 0);
  buckets_.finish();
  ranks_.wait(ranks_.all_reduce(moving(parameters_.batch_statistics), Reduction::kSum));
  kernels::guarded_squared_norm(parameters_.gradients, moving(parameters_.batch_statistics), norm_scratch_,
                                squared_norm);
}

void Replica::update() {
  if (is_frozen()) return;
  optimiser_.update(inputs_);
  kernels::move_statistics(moving(parameters_.statistics), moving(parameters_.batch_statistics),
                           tower_->statistics_rate());
  if (average_) average_->update();
  outside_graphs([this] {
    gradients_are_zero_ = true;
    if (counts_batches_) ++parameters_.batches_tracked;
  });
}

bool Replica::is_finite() {
  const Array squared_norm(device_, DType::kFloat32, 1);
  kernels::guarded_squared_norm(parameters_.weights, parameters_.statistics, norm_scratch_, squared_norm);
  return std::isfinite(to_vector<float>(squared_norm)[0]);
}

void Replica::broadcast_state() {
  const Array counts = to_device(device_, std::vector<int64_t>{parameters_.batches_tracked, optimiser_.updates,
                                                               average_ && average_->has_begun ? 1 : 0});
  const Array late_starts = to_device(device_, optimiser_.late_starts());
  std::vector<Buffer> arrays{counts, late_starts, parameters_.weights, parameters_.statistics};
  if (average_) arrays.insert(arrays.end(), {average_->weights, average_->statistics});
  arrays.insert(arrays.end(), optimiser_.moments.begin(), optimiser_.moments.end());
  for (const Buffer& array : arrays) {
    ranks_.wait(ranks_.broadcast(array, /*root=*/0));
    beat();
  }
  ranks_.synchronise();
  const std::vector<int64_t> received = to_vector<int64_t>(counts);
  parameters_.batches_tracked = received[0];
  optimiser_.updates = received[1];
  if (average_) average_->has_begun = received[2] > 0;
  optimiser_.set_late_starts(to_vector<int64_t>(late_starts));
  parameters_.refresh_narrowed();
}

BackboneCosts replica_costs(const Deck& deck, const TowerSpec& spec, Space space) {
  const TowerCost tower = spec.cost(deck, space);
  const FlatLayout layout(spec.entries);
  const int64_t parameters = layout.parameter_rows * FlatLayout::kColumns;
  const int64_t statistics = layout.statistic_rows * FlatLayout::kColumns;
  int64_t bytes_each =
      4 * (2 + std::ssize(moment_names(deck.optimizer.kind)));  // the weight, its gradient, its moments
  if (tower.product_type != DType::kFloat32) bytes_each += size_of(tower.product_type);
  if (deck.train.bf16_gradients) bytes_each += size_of(DType::kBFloat16);
  const int64_t average_bytes = deck.train.ema > 0 ? (parameters + statistics) * 4 : 0;
  int64_t input_bytes = 0;
  for (const Field& field : spec.fields) input_bytes += field.columns * size_of(field.type);
  return {.parameters = count_parameters(spec.entries),
          .state_bytes = parameters * bytes_each + 2 * statistics * 4 + average_bytes,
          .activation_bytes = tower.activation_bytes,
          .workspace_bytes = tower.workspace_bytes,
          .input_bytes = input_bytes,
          .flops_per_image = tower.flops_per_sample,
          .summed_bytes = parameters * (deck.train.bf16_gradients ? 2 : 4) +
                          layout.moving_statistic_rows * FlatLayout::kColumns * 4,
          .stored_bytes = stored_tower_bytes(spec, deck)};
}

}  // namespace throng
