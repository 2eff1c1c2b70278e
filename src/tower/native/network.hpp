// A network as a graph of layers, apart from how it is run. Its state dict, its cost and its export all come from this.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "config/backbone_keys.hpp"
#include "core/framing.hpp"
#include "optim/entry.hpp"

namespace throng {

/// The shape of a layer's output for one image. Tokens are [tokens, 1, channels], and a vector is [1, 1, channels].
struct Shape {
  int64_t height = 1;
  int64_t width = 1;
  int64_t channels = 1;

  int64_t pixels() const { return height * width; }
  int64_t size() const { return pixels() * channels; }
};

/// Each comment names the members of Layer that the kind uses. Those marked * pass their first input through unchanged
/// in evaluation.
enum class LayerKind {
  kInput,          ///< the normalised image
  kConvolution,    ///< weight, maybe bias; kernel, stride, padding, groups
  kBatchNorm,      ///< mean, variance, maybe weight and bias; eps
  kPRelu,          ///< weight, a slope for each channel
  kRelu,           ///< max(x, 0)
  kRelu6,          ///< min(max(x, 0), 6)
  kAdd,            ///< input + other
  kMaxPool,        ///< kernel, stride, padding; with a 1 x 1 kernel it takes every stride-th pixel
  kAveragePool,    ///< the mean over all pixels, as a vector
  kFlatten,        ///< to a vector: a map in C, H, W order, and tokens in T, C order
  kLinear,         ///< weight (out, in), maybe bias; on a vector, or on each token
  kTokens,         ///< a map's pixels as tokens, row by row, plus weight (1, tokens, channels), their positions
  kLayerNorm,      ///< weight, bias; eps; over each token's channels
  kAttention,      ///< channels are (3, groups, d): softmax(q k' / sqrt(d)) v for each of `groups` heads
  kDropout,        ///< * rate
  kDropPath,       ///< * rate; drops whole images
  kMaskTokens,     ///< * keeps `training_pixels` random tokens
  kRestoreTokens,  ///< * puts them back in place, and weight where the others were
};

struct Layer {
  LayerKind kind = LayerKind::kInput;
  int input = kNone;  ///< an earlier layer
  int other = kNone;  ///< a sum's second input
  Shape shape;        ///< of the output, in evaluation

  int weight = kNone;  ///< these four index the entries
  int bias = kNone;
  int mean = kNone;
  int variance = kNone;

  ImageSize kernel{1, 1};
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t groups = 1;
  double eps = 0;
  double rate = 0;

  int64_t training_pixels = 1;  ///< fewer than the shape's where tokens are masked
  bool fp32 = false;            ///< the output is fp32 at any precision
  bool ends_block = false;      ///< the output is kept when activations are recomputed
};

struct Network {
  BackboneSettings settings;
  Framing framing;
  /// The input is (pixel / 255 - mean) / deviation, in the colour order of settings.bgr.
  std::array<float, 3> mean{0.5F, 0.5F, 0.5F};
  std::array<float, 3> deviation{0.5F, 0.5F, 0.5F};
  std::vector<Layer> layers;   ///< in the order in which they run: the input first, the embedding last
  std::vector<Entry> entries;  ///< in the state dict's order

  int64_t dimensions() const { return layers.back().shape.channels; }
};

/// `settings` are resolved: a deck's, or architecture_defaults() with other sizes.
Network describe_network(const BackboneSettings& settings, const Framing& framing);

/// "iresnet50, 512 dimensions, 112 x 112 RGB".
std::string summary_of(const Network& network);

}  // namespace throng
