// An objective turns embeddings into a loss and their gradient. It may have state of its own, and ranks of its own: the
// "head" of the deck and of Layout. The trainer, the memory plan, checkpoints, validation and export know one only
// through this file. tests/support/toy_model.hpp has a whole small example.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "comm/collectives.hpp"
#include "data/batch.hpp"
#include "device/device_timer.hpp"
#include "device/step_inputs.hpp"
#include "io/checkpoint_writer.hpp"
#include "objective/class_rows.hpp"
#include "plan/memory_plan.hpp"
#include "weights/export.hpp"

namespace throng {

/// One rank's part of an objective. Every rank has one and makes the same calls in the same order, except for the two
/// about a single micro-batch. `micro` counts a rank's own micro-batches from 0. Trainer::step() shows the order.
///
/// On a GPU, the calls from before_forward() to finish_transfers(), and update(), are made once and their launches
/// replayed (device/step_graphs.hpp). So whatever changes from step to step goes to the device in begin_step().
class Objective {
 public:
  virtual ~Objective() = default;

  /// `batch` is this rank's share of the global batch, with its labels on the host. It is empty on a rank without a
  /// tower.
  virtual void begin_step(const Batch& batch) = 0;
  /// Whether the step that has begun makes the usual launches. Any other is run plainly.
  virtual bool is_usual_step() const { return true; }
  /// Work that needs no embedding. The tower holds no activations yet.
  virtual void before_forward() {}
  /// The forward pass has written this micro-batch's embeddings, so they may start on their way to other ranks.
  virtual void embeddings_ready(int64_t /*micro*/) {}
  /// Computes the gradient for a wave of micro-batches, of which this rank may have all, some or none. With
  /// Layout::scores_whole_batch(), it is called once in a step, for all micro-batches.
  virtual void score(Range wave) = 0;
  /// Makes the device wait for this micro-batch's gradient, if that comes from other ranks.
  virtual void wait_for_gradient(int64_t /*micro*/) {}
  /// Makes the device wait for whatever else the objective still has under way.
  virtual void finish_transfers() {}
  /// The mean loss of the global batch, followed by ObjectiveSpec::metrics; nothing on a rank that does not know them.
  /// The device has been synchronised. If one of them is not finite, all ranks skip the update.
  virtual std::vector<double> report() const = 0;
  /// Moves the objective's own state. The step's gradient_factor, which clips, is for the tower alone.
  virtual void update() {}
  /// Whether this rank's part of that state is still finite. It is asked before a checkpoint, and may wait for the
  /// device.
  virtual bool is_finite() const { return true; }

  /// Adds the state to a checkpoint, as global arrays: another job may read them on other ranks.
  virtual void save(CheckpointWriter& /*writer*/) const {}
  /// All but what class_rows() restores. Throws an AgreedError if it fails on any rank.
  virtual void restore(const CheckpointReader& /*checkpoint*/) {}
  /// Null on all ranks if there are no class vectors.
  virtual ClassRows* class_rows() { return nullptr; }

  /// For validation, if there are class vectors: how many other classes score at least as high as each sample's own.
  /// All ranks pass the same host `embeddings`, [labels, dimensions] fp32. One that holds no classes returns nothing.
  virtual std::vector<float> count_better_classes(Buffer /*embeddings*/, std::span<const int64_t> /*labels*/) {
    return {};
  }
};

using CollectivesFactory = std::function<std::unique_ptr<Collectives>(const Communicator&, const Device&)>;

/// One number of the tower's state dict that only the objective reads. The tower's optimiser moves it.
struct LearntScalar {
  Buffer value;     ///< [1] fp32 on the device; empty if the tower has no such number
  Buffer gradient;  ///< the same; empty if it is locked. score() adds this rank's part, and the ranks' parts are summed
};

/// What an objective works with. All of it outlives the objective.
struct ObjectiveSetup {
  const Deck& deck;
  int64_t classes;  ///< of the training set
  const Layout& layout;
  const Communicator& world;
  Device device;
  Collectives& group;  ///< all ranks; or, if the layout is split, those of this rank's kind
  CollectivesFactory make_collectives;
  const StepInputs& inputs;
  PhaseClock& clock;       ///< takes "head" and "communication"
  Buffer embeddings;       ///< [layout.embedding_rows(rank), deck.embedding_columns()] fp32: this rank's micro-batches
  Buffer gradients;        ///< the same, for the gradient of the global batch's mean loss, times the step's loss_scale
  LearntScalar log_scale;  ///< see TextSide
  LearntScalar bias;
};

/// Whether an objective learns a vector for each class, and of what kind.
enum class ClassVectors {
  kNone,
  kCentres,     ///< compared with an embedding by their cosine
  kClassifier,  ///< the rows of a linear layer with biases
};

/// An objective before anything is allocated.
class ObjectiveSpec {
 public:
  using TakeClasses = std::function<void(Range classes, const Classifier& vectors)>;

  virtual ~ObjectiveSpec() = default;

  /// It refuses, with an InputError, a layout that it cannot run on.
  virtual ObjectiveCost cost(const Job& job, const Layout& layout, int rank) const = 0;
  /// Collective over the world.
  virtual std::unique_ptr<Objective> make(const ObjectiveSetup& setup) const = 0;
  /// For export, if there are class vectors: hands `take` those of a checkpoint, a slab at a time.
  virtual void read_class_vectors(const CheckpointReader& /*checkpoint*/, const TakeClasses& /*take*/) const {}

  std::vector<std::string> metrics;  ///< the names, in metrics.jsonl, of what report() gives after the loss
  ClassVectors class_vectors = ClassVectors::kNone;
  std::vector<View> views;          ///< the fields that it needs in a batch besides the pixels and the label
  std::string teacher_fingerprint;  ///< of a frozen model that it learns from, which a resume must find again
  std::string summary;              ///< if not empty, a sentence for the start of a run's log
};

/// The objective that a deck describes. A new kind of objective is added here. It reads the files that the deck names,
/// without communication, on the main thread.
std::shared_ptr<const ObjectiveSpec> objective_spec(const Deck& deck);

/// The part of that objective which has class vectors, to read them from a checkpoint; null if none has. It needs no
/// other file.
std::shared_ptr<const ObjectiveSpec> class_vectors_spec(const Deck& deck);

}  // namespace throng
