// One backbone rank's copy of the tower, with what data-parallel training adds to any tower: the optimiser, and the
// sums of gradients and batch statistics over the ranks. It plays the part of PyTorch's DDP.
#pragma once

#include <memory>
#include <optional>

#include "optim/buckets.hpp"
#include "optim/optimiser.hpp"
#include "optim/weight_average.hpp"
#include "plan/memory_plan.hpp"
#include "tower/tower.hpp"

namespace throng {

/// A step is begin_step(), forward() and backward() for each of this rank's micro-batches, reduce_gradients(), and
/// update() unless the step is skipped. None of them waits for the device. `micro` counts this rank's micro-batches.
class Replica {
 public:
  /// Collective over `ranks`. `samples` are this rank's positions in the global batch, in micro-batches of
  /// `micro_batch`. The initial weights depend on the seed alone.
  Replica(const Deck& deck, const TowerSpec& spec, Range samples, int64_t micro_batch, const Device& device,
          Collectives& ranks, const StepInputs& inputs);

  /// `batch` is this rank's share. On a GPU this queues the copy of the tower's fields to where graphs expect them.
  void begin_step(const Batch& batch);
  void forward(int64_t micro, Buffer embeddings);
  /// forward() in two halves, as the Tower has them.
  void forward_and_forget(int64_t micro, Buffer embeddings);
  void forward_again(int64_t micro);
  /// With `starts_reducing`, each bucket of gradients starts its all-reduce as soon as this pass has finished it.
  void backward(int64_t micro, Buffer gradient, bool starts_reducing);
  /// Collective: sums the gradients and the batch statistics over the ranks. `squared_norm`, one float on the device,
  /// receives the gradient's, which is not finite if any gradient or statistic is not.
  void reduce_gradients(Buffer squared_norm);
  /// Moves the weights, the running statistics and their average.
  void update();

  /// Whether the weights' squared norm and the running statistics are finite. It waits for the device.
  bool is_finite();

  /// Collective: every rank takes the weights, statistics, average and optimiser's state of the first.
  void broadcast_state();

  /// In the first backbone.freeze_steps the tower only evaluates, and the objective learns alone.
  bool is_frozen() const { return inputs_.on_host().step <= freeze_steps_; }

  /// Whether the step that has begun makes the usual launches.
  bool is_usual_step() const { return !is_frozen() && tower_->is_usual_step(batch_); }

  Tower& tower() { return *tower_; }
  Optimiser& optimiser() { return optimiser_; }
  /// Null without train.ema.
  WeightAverage* average() { return average_ ? &*average_ : nullptr; }

 private:
  Batch samples_of(int64_t micro) const { return batch_.slice({micro * micro_batch_, (micro + 1) * micro_batch_}); }
  /// The rows of `statistics` that training moves.
  Buffer moving(const Buffer& statistics) const { return statistics.first(parameters_.layout().moving_statistic_rows); }

  int64_t freeze_steps_;
  bool counts_batches_;
  int64_t micro_batch_;
  int64_t first_micro_;  ///< the index of this rank's first micro-batch in the global batch
  Device device_;
  Collectives& ranks_;
  const StepInputs& inputs_;
  std::unique_ptr<Tower> tower_;
  Parameters& parameters_;
  Optimiser optimiser_;
  std::optional<WeightAverage> average_;
  Buckets buckets_;
  Array norm_scratch_;  ///< [parameter_rows] fp32
  std::map<std::string, Array>
      device_fields_;               ///< each [samples, its columns]; none on a CPU, which reads the loader's
  Batch batch_;                     ///< this step's, where the tower can read it
  bool gradients_are_zero_ = true;  ///< an update clears them, but a skipped step has none
};

/// The costs of a Replica with micro-batches of deck.train.micro_batch. Those of the loader and the rest stay 0.
BackboneCosts replica_costs(const Deck& deck, const TowerSpec& spec, Space space);

}  // namespace throng
