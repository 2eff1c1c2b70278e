// The choice between the fused BatchNorm kernels and LibTorch's operators, by timing both on the network at hand.
#pragma once

#include "tower/native/program.hpp"

namespace throng {

class Collectives;

struct NormTiming {
  double seconds = 0;    ///< of the device, for one micro-batch forward and backward
  int64_t elements = 0;  ///< that the norms of that micro-batch's forward pass took
  int cudnn_norms = 0;   ///< how many of those norms LibTorch gave to cuDNN
};

/// Runs the network's own program on a micro-batch of `images`, but computes only its BatchNorms and the layers that
/// could be fused with them. So each shape counts as often as it occurs, and no more memory is needed than in training.
NormTiming time_norms(const Network& network, const Method& method, const Device& device, int64_t images);

/// Whether the fused kernels are faster on every rank, which it logs. `method.fused` is ignored. Collective.
bool fused_norms_are_faster(const Network& network, Method method, const Device& device, int64_t images,
                            Collectives& ranks);

}  // namespace throng
