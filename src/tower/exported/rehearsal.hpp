// The memory of an exported model's passes. What autograd keeps is LibTorch's affair, so it is measured: on this host's
// CPU, with made-up weights, and with two small batches, from which it grows linearly. A graph that cannot run is thus
// refused when the job is planned.
#pragma once

#include <map>
#include <tuple>

#include "tower/exported/passes.hpp"

namespace throng::exported {

class Rehearsals {
 public:
  struct Bytes {
    int64_t held = 0;  ///< between a forward pass and its backward pass
    int64_t peak = 0;  ///< while a pass runs, with what is held and with the constants
  };

  /// Training takes all the sides that train. Captions always fill the context.
  enum class Work { kTraining, kEmbeddingImages, kEmbeddingText };

  /// `spec` describes `model`, and must outlive this.
  Rehearsals(std::shared_ptr<const Model> model, const TowerSpec& spec) : model_(std::move(model)), spec_(spec) {}

  /// For batches of `samples` on `method`'s device. Each measurement is made once.
  Bytes memory(Work work, Method method, int64_t samples);

 private:
  /// The peak in each block of each pass, and then what is held.
  using Readings = std::vector<int64_t>;

  const Readings& readings(Work work, const Method& method, int64_t samples);
  int64_t workspace_of_kernels(Work work, const Method& method, int64_t samples) const;

  std::shared_ptr<const Model> model_;
  const TowerSpec& spec_;
  std::map<std::tuple<Work, Method, int64_t>, Readings> known_;
};

}  // namespace throng::exported
