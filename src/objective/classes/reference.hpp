// The head's plain reference, in double precision on the host, for the tests and `throng selftest`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "comm/collectives.hpp"
#include "config/deck.hpp"

namespace throng {

struct ReferenceResult {
  double loss = 0;
  std::vector<double> embedding_gradient;  ///< [batch, dimensions]
  std::vector<double> centre_gradient;     ///< [classes, sub_centres, width]
};

/// The mean loss over the classes `sampled`, and its gradients. `centres` has every class's head.sub_centres, in
/// rows of `width`; AdaFace's statistics are those of `head`.
ReferenceResult reference_head(const HeadSettings& head, std::span<const double> embeddings,
                               std::span<const int64_t> labels, std::span<const double> centres, int64_t width,
                               std::span<const int64_t> sampled);

/// The classes of a step, in rising order, straight from their definition.
std::vector<int64_t> reference_sample(const Deck& deck, int64_t classes, int64_t step, std::span<const int64_t> labels);

struct HeadTrial {
  int64_t classes = 301;
  int64_t rounds = 2;
  int64_t steps = 4;
  double lr = 0.05;
  /// Makes one sub-centre of each class much the nearest to each sample. Otherwise rounding may decide between two, and
  /// the gradients then differ by far more than it.
  bool has_clear_winners = false;
};

/// Trains a ShardedHead on generated embeddings beside the reference with a dense optimiser, and returns the largest
/// relative difference in the losses, the embeddings' gradients and the final centres. Collective.
double head_error_against_reference(const Deck& deck, const HeadTrial& trial, const Device& device, Collectives& ranks);

}  // namespace throng
