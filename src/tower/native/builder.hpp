// Writes a network's description one layer at a time. Each call takes the layer that feeds it and returns the new one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tower/native/network.hpp"

namespace throng {

/// How the weights of convolutions or of linear layers start.
struct WeightRule {
  enum class Kind {
    kPyTorch,  ///< uniform within 1 / sqrt(fan-in), and the bias too
    kKaiming,  ///< normal with variance 2 / fan-out; the bias is 0
    kNormal,   ///< with `deviation`; the bias is 0
  };
  Kind kind = Kind::kPyTorch;
  double deviation = 0;
};

struct KernelWindow {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t groups = 1;
  std::optional<int64_t> padding;  ///< half the kernel unless given
  bool spans_map = false;          ///< the kernel has the size of its input, in place of `kernel` a side
};

enum class Bias { kWithout, kWith };
enum class Affine { kTrained, kFrozenScale, kWithout };

/// A `name` is the PyTorch module's, to which ".weight" and the like are added.
class NetworkBuilder {
 public:
  static constexpr int kImage = 0;

  NetworkBuilder(const BackboneSettings& settings, ImageSize input_size, WeightRule convolutions, WeightRule linears);

  int convolution(int x, const std::string& name, int64_t channels, const KernelWindow& window,
                  Bias bias = Bias::kWithout);
  int linear(int x, const std::string& name, int64_t channels, Bias bias);
  int batch_norm(int x, const std::string& name, Affine affine = Affine::kTrained, double eps = 1e-5);
  int layer_norm(int x, const std::string& name);
  int prelu(int x, const std::string& name);
  int relu(int x);
  int relu6(int x);
  int add(int x, int other);
  int max_pool(int x, const KernelWindow& window);
  int average_pool(int x);
  int flatten(int x);
  int attention(int x, int64_t heads);
  /// These two take an entry's whole name.
  int tokens(int x, const std::string& positions);
  int restore_tokens(int x, const std::string& mask_token);
  /// With a rate of 0 these three add no layer.
  int mask_tokens(int x, double rate);
  int dropout(int x, double rate);
  int drop_path(int x, double rate);

  /// Keeps the output of layer `x` in fp32, and those of the layers after it up to the next LayerNorm. Returns `x`.
  int in_fp32(int x);
  /// Marks `x` as an output that is kept when activations are recomputed. Returns `x`.
  int end_block(int x);

  /// The state dict lists entries by section, and within one as they were made.
  void enter_section(int64_t section) { section_ = section; }

  const BackboneSettings& settings() const { return network_.settings; }
  Shape shape(int x) const { return network_.layers.at(x).shape; }
  Network finish();

 private:
  Layer after(int x, LayerKind kind) const;
  Layer windowed(int x, LayerKind kind, const KernelWindow& window) const;
  int append(const Layer& layer);
  int declare(Entry entry);
  void declare_weights(Layer& layer, Entry weight, const WeightRule& rule, Bias bias);
  int random_drop(int x, LayerKind kind, double rate);

  Network network_;
  WeightRule convolutions_;
  WeightRule linears_;
  int64_t section_ = 0;
  std::vector<int64_t> sections_;  ///< [entries]: the section of each
};

}  // namespace throng
