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

  Rehearsals(std::shared_ptr<const Model> model, const ImageInput& image) : model_(std::move(model)), image_(image) {}

  /// For batches of `images` on `method`'s device. Each measurement is made once.
  Bytes memory(Parameters::Use use, Method method, int64_t images);

 private:
  /// The peak in each block of each pass, and then what is held.
  using Readings = std::vector<int64_t>;

  const Readings& readings(Parameters::Use use, const Method& method, int64_t images);

  std::shared_ptr<const Model> model_;
  ImageInput image_;
  std::map<std::tuple<Parameters::Use, Method, int64_t>, Readings> known_;
};

}  // namespace throng::exported
