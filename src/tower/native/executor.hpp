// Runs a network's program over its parameters.
#pragma once

#include <functional>
#include <memory>

#include "core/random.hpp"
#include "tower/parameters.hpp"

namespace throng {

class Collectives;

/// Which images of a step a training pass holds.
struct MicroBatch {
  int64_t index = 0;  ///< within the global batch, all of whose micro-batches have one size
  int64_t batch = 0;  ///< the global batch's images
  Random random;      ///< the step's
};

/// Buffers are as for Embedder::embed().
class Executor {
 public:
  /// BatchNorm trains over the images of all `norm_ranks`, unless that is null. `parameters` must outlive this.
  Executor(const Parameters& parameters, const Method& method, const Device& device, Collectives* norm_ranks = nullptr);
  ~Executor();

  /// Takes at most `images_together` at a time.
  void evaluate(Buffer images, Buffer embeddings, int64_t images_together);

  /// Adds to the batch statistics, and holds what backward() needs.
  void forward(const MicroBatch& micro, Buffer images, Buffer embeddings);
  /// Adds to the gradients. `reached` is told each layer from which on all are done.
  void backward(int64_t micro, Buffer gradient, const std::function<void(int layer)>& reached);
  /// Drops the passes whose backward() has not come.
  void forget();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace throng
