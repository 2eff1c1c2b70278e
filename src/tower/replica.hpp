// One rank's copy of the backbone in training: weights, gradients, optimiser and running statistics.
#pragma once

#include <cstdint>
#include <memory>

#include "tower/embedder.hpp"

namespace throng {

class CheckpointReader;
class CheckpointWriter;
class Collectives;
class Replica;
struct Deck;
struct Model;

/// Adds "backbone/NAME", as in the state dict, and "optimizer/..." to `writer`. Every rank calls it, and `replica` is
/// null on a head rank.
void save_backbone(CheckpointWriter& writer, const Deck& deck, const Replica* replica);

/// A step is begin_step(), forward() and backward() for each of this rank's micro-batches, reduce_gradients(), and
/// update() unless the step is skipped. All Buffers are on the device, and no call waits for it.
class Replica final : public Embedder {
 public:
  /// The initial weights are a function of the seed alone. Collective.
  Replica(const Deck& deck, const Device& device, Collectives& backbone_ranks);
  ~Replica() override;

  /// `step` counts from 1. Forgets whatever an unfinished step has left.
  void begin_step(int64_t step);
  /// `micro` is the micro-batch's index within the global batch; `images` and `embeddings` are as for embed().
  /// With backbone.sync_batch_norm a rank's whole share is one micro-batch, and this and backward() are collective.
  void forward(int64_t micro, Buffer images, Buffer embeddings);
  /// Adds to the gradients. `gradient` is the embeddings', in fp32, already divided by the global batch and multiplied
  /// by the loss scale. Several forwards may precede their backwards. `last` lets this pass start the all-reduce.
  void backward(int64_t micro, Buffer gradient, bool last);
  /// Collective: sums the gradients and the batch statistics over the ranks. `squared_norm`, one float, receives the
  /// gradient's, which is not finite if any gradient or statistic is not.
  void reduce_gradients(Buffer squared_norm);
  /// Moves the weights, with the gradient multiplied by `factor`, and the running statistics.
  void update(double lr, double factor);

  int64_t input_size() const override;
  int64_t dimensions() const override;
  void embed(Buffer images, Buffer embeddings) override;

  /// Takes the weights and statistics of a model with the same entries. The optimiser's state stays.
  void load(const Model& model);
  /// The weights and statistics as they stand.
  Model model() const;
  /// No communication.
  void restore(const CheckpointReader& checkpoint);
  /// Collective: every rank takes the weights, statistics and optimiser's state of the backbone's first rank.
  void broadcast_state();

 private:
  friend void save_backbone(CheckpointWriter&, const Deck&, const Replica*);
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace throng
