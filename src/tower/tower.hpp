// A tower is a network that turns the fields of a batch into embeddings. The trainer, the memory plan, checkpoints,
// validation and export know one only through this file. tests/support/toy_model.hpp has a whole small example.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/deck.hpp"
#include "core/framing.hpp"
#include "data/batch.hpp"
#include "device/step_inputs.hpp"
#include "optim/parameters.hpp"

namespace throng {

class Collectives;
class OnnxGraph;
class Tokenizer;
class Tower;

/// A field of the batch that a tower reads.
struct Field {
  std::string name;
  DType type = DType::kUInt8;
  int64_t columns = 1;
};

/// How a tower takes pictures: framed so, and as (pixel / 255 - mean) / deviation in its own colour order.
struct ImageInput {
  Framing framing;
  bool bgr = false;
  std::array<float, 3> mean{0.5F, 0.5F, 0.5F};
  std::array<float, 3> deviation{0.5F, 0.5F, 0.5F};
};

/// What makes a model one of two towers. Both are one Tower here, with one state dict.
struct TextSide {
  std::shared_ptr<const Tokenizer> tokenizer;
  int log_scale = kNone;  ///< the entry that holds the logarithm of the logits' scale
  int bias = kNone;       ///< the entry that holds the logits' bias, if there is one
};

/// What a tower needs in training besides its parameters, their gradients and the optimiser's state.
struct TowerCost {
  DType product_type = DType::kFloat32;  ///< with a 16-bit type, the weights have a copy in it
  int64_t activation_bytes = 0;          ///< what one micro-batch holds between its forward and its backward pass
  int64_t workspace_bytes = 0;           ///< what a pass needs on top of that while it runs
  double flops_per_sample = 0;           ///< forward and backward, with what is recomputed
};

/// A tower before anything is allocated. Every rank has one, even a rank that will hold no tower.
class TowerSpec {
 public:
  virtual ~TowerSpec() = default;

  /// For micro-batches of deck.train.micro_batch.
  virtual TowerCost cost(const Deck& deck, Space space) const = 0;
  /// Of for_evaluation()'s tower, when embed() gets at most `samples` at a time. It holds no activations, and its
  /// FLOPs are the forward pass's.
  virtual TowerCost evaluation_cost(Precision precision, Space space, int64_t samples) const = 0;
  /// Collective over `ranks`, which all train a copy. The caller then sets the parameters, here and below.
  virtual std::unique_ptr<Tower> for_training(const Deck& deck, const Device& device, Collectives& ranks) const = 0;
  virtual std::unique_ptr<Tower> for_evaluation(Precision precision, const Device& device) const = 0;
  /// Adds the evaluation of `input`, [images, 3, height, width] in RGB order, and returns the name of the embeddings.
  /// Unless a tower overrides this, its export to ONNX is refused.
  virtual std::string add_to_onnx(OnnxGraph& graph, const Weights& weights, const std::string& input) const;

  std::string architecture;  ///< "iresnet50"
  std::string summary;       ///< for messages: "iresnet50, 512 dimensions, 112 x 112 RGB"
  std::vector<Field> fields;
  ImageInput image;
  std::optional<TextSide> text;
  int64_t dimensions = 0;                       ///< of an embedding
  std::vector<Entry> entries;                   ///< the state dict
  std::map<std::string, std::string> metadata;  ///< what else an exported file should say about the tower
  std::string classifier_prefix;  ///< "fc." if the original class ends in a classifier there, which this one leaves out
  std::string definition;         ///< bytes that a checkpoint must keep too, where the deck does not define the tower
};

/// The tower that a deck describes, with an exported one's `definition`. A new kind of tower is added here.
std::shared_ptr<const TowerSpec> tower_spec(const Deck& deck, std::string definition = {});

/// One rank's copy of a tower. All Buffers are on the device, and no call waits for it. The embeddings and their
/// gradient are [samples, dimensions] fp32, and are not normalised. In training under a contrastive objective, a row
/// has the image's embedding and then the caption's (Deck::embedding_columns()). On a GPU, forward() and backward() are
/// called once and their launches replayed (device/step_graphs.hpp), so only kernels may read the step's inputs.
class Tower {
 public:
  Tower(const TowerSpec& spec, DType product_type, const Device& device, Parameters::Use use)
      : parameters(spec.entries, product_type, device, use),
        framing_(spec.image.framing),
        dimensions_(spec.dimensions) {}
  virtual ~Tower() = default;

  /// In evaluation mode, for any number of samples, without communication.
  virtual void embed(const Batch& samples, Buffer embeddings) = 0;
  /// The same for kTokens and kTokenCount, if the spec has a text side.
  virtual void embed_text(const Batch& samples, Buffer embeddings);
  /// In training mode. `micro` is the micro-batch's index in the global batch. Random numbers must depend only on the
  /// seed, the step and a sample's place in that batch. Adds the samples' share to parameters.batch_statistics.
  virtual void forward(const StepInputs& inputs, int64_t micro, const Batch& samples, Buffer embeddings) = 0;
  /// Adds to parameters.gradients; several forward passes may come before their backward passes. To let the all-reduce
  /// start early, call `finished(entry)` once the pass is done with that entry and all that are used after it.
  virtual void backward(int64_t micro, Buffer gradient, const std::function<void(int entry)>& finished) = 0;

  /// forward() in two halves, for an objective that needs all embeddings before it gives any gradient. This one gives
  /// the same embeddings and adds the same statistics, but keeps nothing for a backward pass.
  virtual void forward_and_forget(const StepInputs& inputs, int64_t micro, const Batch& samples, Buffer embeddings);
  /// And this one, later in the step, makes what backward() needs, with the same random numbers. It adds no statistics.
  virtual void forward_again(const StepInputs& inputs, int64_t micro, const Batch& samples);
  /// Whether a step on this rank's `batch` makes the usual launches. Any other is run plainly.
  virtual bool is_usual_step(const Batch& /*batch*/) const { return true; }

  /// How far a step moves parameters.statistics towards parameters.batch_statistics: BatchNorm's `momentum`.
  virtual double statistics_rate() const { return 0.1; }

  const Framing& framing() const { return framing_; }
  int64_t dimensions() const { return dimensions_; }

  Parameters parameters;

 private:
  Framing framing_;
  int64_t dimensions_;
};

}  // namespace throng
