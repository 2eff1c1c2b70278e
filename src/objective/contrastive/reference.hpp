// CLIP's and SigLIP's plain reference, in double precision on the host, for the tests, `selftest` and the benchmark.
#pragma once

#include <cstdint>
#include <vector>

#include "config/deck.hpp"

namespace throng {

/// A batch as its distinct pairs, so that the reference can afford a large one that repeats a few.
struct ContrastiveBatch {
  int64_t dimensions = 0;
  std::vector<double> pairs;   ///< [distinct pairs, 2 x dimensions]: the image's embedding, and then the text's
  std::vector<int64_t> picks;  ///< [batch]: each sample's row of `pairs`
  double log_scale = 0;
  double bias = 0;
};

struct ContrastiveResult {
  double loss = 0;
  std::vector<double> gradient;  ///< shaped as `pairs`: by one sample that is a copy of that pair
  double log_scale_gradient = 0;
  double bias_gradient = 0;
  /// Those two sum terms of both signs. These sum the terms' magnitudes, against which an error is to be judged.
  double log_scale_terms = 0;
  double bias_terms = 0;
};

/// The mean loss and its gradients. `kind` is kClip or kSigLip.
ContrastiveResult reference_contrastive(ObjectiveKind kind, const ContrastiveBatch& batch);

}  // namespace throng
