// The training step, for any tower and any objective.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "device/step_graphs.hpp"
#include "train/loss_scale.hpp"
#include "train/model_spec.hpp"
#include "train/replica.hpp"

namespace throng {

/// What a rank asks of the whole job at the end of a step.
struct Requests {
  bool checkpoint = false;
  bool stop = false;  ///< implies a checkpoint; the job then exits with status 75
};

/// How a step went. It is equal on all ranks.
struct StepStatus {
  double loss = 0;
  std::map<std::string, double> metrics;  ///< the objective's
  double gradient_norm = 0;               ///< the tower's, before clipping
  double loss_scale = 1;
  bool skipped = false;
  Requests requests;  ///< of any rank
};

/// One rank's part of a model in training. Every call but the accessors is collective over the world.
class Trainer {
 public:
  Trainer(const Deck& deck, ModelSpec model, const Layout& layout, int64_t classes, const Communicator& world,
          const Device& device, const CollectivesFactory& make = make_collectives);

  /// `batch` is this rank's share, with its labels on the host; it is empty on a head rank. `poll_requests` is called
  /// once, as late as possible. A step whose loss or gradient is not finite changes nothing but the loss scale.
  StepStatus step(int64_t step, const Batch& batch, double lr, const std::function<Requests()>& poll_requests);

  /// Steps in a row that were skipped although a lower loss scale could not have helped.
  int64_t failed_steps() const { return failed_steps_; }

  /// Whether the tower and the objective are still finite, which the last step's loss does not show. It waits for the
  /// device.
  bool has_finite_weights();

  /// Whether the deck has train.ema. It is the same on all ranks.
  bool has_average() const { return deck_.train.ema > 0; }
  /// The tower embeds with the average of train.ema during `work`, and is as before afterwards, also if that throws. On
  /// a head rank, or without an average, this only calls `work`.
  void with_averaged_weights(const std::function<void()>& work);

  /// Waits for the device, as before a checkpoint.
  void synchronise();
  /// Adds the state to `writer`, which must copy or write it before the next step.
  void save(CheckpointWriter& writer, nlohmann::json& header);
  /// The class vectors of a checkpoint with other classes are left for the caller to set, through the objective.
  void restore(const CheckpointReader& checkpoint, bool has_same_classes = true);

  const ModelSpec& model() const { return model_; }
  /// Null on a head rank.
  Tower* tower() { return replica_ ? &replica_->tower() : nullptr; }
  Objective& objective() { return *objective_; }
  StepGraphs& graphs() { return graphs_; }
  PhaseClock& clock() { return clock_; }
  /// This rank's group: the backbone's ranks, or the head's own.
  const Communicator& group() const { return group_; }
  Collectives& collectives() { return *collectives_; }

 private:
  Range rows_of(int64_t micro) const { return {micro * layout_.micro_batch(), (micro + 1) * layout_.micro_batch()}; }
  void run_wave(Range wave);
  void run_whole_batch();
  void backward(int64_t micro);
  /// An entry of the tower's text side, for the objective.
  LearntScalar learnt_scalar(int TextSide::* entry);
  StepStatus agree_on_status(const std::function<Requests()>& poll_requests);
  void note_outcome(const StepStatus& status);
  double gradient_factor(const StepStatus& status) const;

  Deck deck_;
  ModelSpec model_;
  Layout layout_;
  const Communicator& world_;
  PhaseClock clock_;
  Communicator group_;
  std::unique_ptr<Collectives> collectives_;
  StepInputs inputs_;
  Array embeddings_;           ///< [layout.embedding_rows(rank), deck.embedding_columns()] fp32
  Array gradients_;            ///< the same: the loss's gradient by the embeddings
  Array squared_norm_;         ///< [1] fp32: of the tower's gradient
  Array staged_squared_norm_;  ///< the same, on the host
  std::optional<Replica> replica_;
  std::unique_ptr<Objective> objective_;
  StepGraphs graphs_;
  LossScale loss_scale_;
  int64_t failed_steps_ = 0;
};

}  // namespace throng
