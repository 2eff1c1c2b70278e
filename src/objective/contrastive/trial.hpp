// A contrastive objective on given embeddings, without towers, beside its reference: for the tests, `selftest` and the
// benchmark.
#pragma once

#include "device/step_graphs.hpp"
#include "objective/contrastive/contrastive_spec.hpp"
#include "objective/contrastive/reference.hpp"

namespace throng {

/// What the objective reads of a deck. A micro-batch is one sample, so any number of ranks up to `batch` can share it.
Deck contrastive_deck(ObjectiveKind kind, int64_t batch, int64_t dimensions, Precision precision = Precision::kFloat32);

struct GeneratedPairs {
  int64_t distinct = 0;      ///< if fewer than the batch, the other samples repeat these, at random
  double pair_cosine = 0.4;  ///< roughly. A negative's is about 0
  double scale = 10;
  double bias = -5;
  int64_t seed = 1;
};

/// Embeddings of many lengths. fp32 holds them, the scale's logarithm and the bias exactly.
ContrastiveBatch generate_pairs(const Deck& deck, const GeneratedPairs& how);

/// How far a step is from the reference, relative to the size of what is compared. It is NaN if a result is.
struct ContrastiveErrors {
  double loss = 0;
  double embeddings = 0;  ///< of the gradient of all ranks' rows together
  double log_scale = 0;
  double bias = 0;

  double worst() const;
};

struct TrialOptions {
  TileLimits tile;
  bool is_locked = false;  ///< the scale and the bias have no gradient
  double loss_scale = 1;
};

/// Every call but the accessors is collective.
class ContrastiveTrial {
 public:
  ContrastiveTrial(const Deck& deck, const Communicator& world, const Device& device, Collectives& ranks,
                   const TrialOptions& options = {});

  /// Sets the embeddings, the scale and the bias. The rows beyond this rank's share are NaN.
  void load(const ContrastiveBatch& batch);
  /// Scores and updates as the trainer would, on a GPU with graphs. Returns the objective's report.
  std::vector<double> step();
  /// Of the last step, which had `batch`.
  ContrastiveErrors errors(const ContrastiveBatch& batch) const;

  /// [this rank's samples, 2 x dimensions] fp32
  Buffer gradients() const { return gradients_.first(samples_.size()); }
  /// [2] fp32 each: of the scale's logarithm and of the bias
  Buffer scalars() const { return scalars_; }
  Buffer scalar_gradients() const { return scalar_gradients_; }
  Objective& objective() { return *objective_; }
  const StepGraphs& graphs() const { return graphs_; }
  PhaseClock& clock() { return clock_; }

 private:
  LearntScalar scalar(int64_t index) const;

  Deck deck_;
  const Communicator& world_;
  Collectives& ranks_;
  TrialOptions options_;
  Layout layout_;
  Range samples_;
  StepInputs inputs_;
  PhaseClock clock_;
  Array embeddings_, gradients_;  ///< as in ObjectiveSetup
  Array scalars_, scalar_gradients_;
  std::unique_ptr<Objective> objective_;
  StepGraphs graphs_;
};

}  // namespace throng
