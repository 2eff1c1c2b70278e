// A network's entries on the device, in a few flat arrays, so that the optimiser and the all-reduce each see one.
#pragma once

#include <vector>

#include "device/array.hpp"
#include "tower/model.hpp"
#include "tower/native/program.hpp"

namespace throng {

/// Where the entries lie. Parameters share one matrix and statistics another, in the order of their layers, and each
/// starts a row. A convolution's weights are channels-last, as its activations are.
struct FlatLayout {
  static constexpr int64_t kColumns = 256;

  explicit FlatLayout(const Network& network);

  std::vector<Range> rows;                  ///< for each entry; none for a counter
  std::vector<int64_t> first_row_of_layer;  ///< where the parameters of a layer and of all later ones start
  int64_t parameter_rows = 0;
  int64_t statistic_rows = 0;
};

/// Reorders each of `rows`, host fp32, in place: from a device's (pixels, channels) to PyTorch's (channels, pixels).
void to_pytorch_order(const Buffer& rows, int64_t pixels);

class Parameters {
 public:
  enum class Use { kEvaluation, kTraining };

  /// All zero. `network` must outlive this.
  Parameters(const Network& network, const Method& method, const Device& device, Use use);

  const Network& network() const { return network_; }
  const FlatLayout& layout() const { return layout_; }

  /// An entry's part of `flat`, with the entry's rows. Empty for kNone.
  Buffer part(const Buffer& flat, int entry) const;
  /// Its part of the weights or of the running statistics.
  Buffer value(int entry) const;
  /// Where a step adds up its gradient or its batch statistic. Empty for a frozen entry.
  Buffer total(int entry) const;

  /// Between some rows of an entry's part, and host fp32 in PyTorch's order.
  void read(const Buffer& part, int entry, Range rows, const Buffer& to) const;
  void write(const Buffer& part, int entry, Range rows, const Buffer& from) const;

  void initialise(int64_t seed);
  void load(const Model& model);
  Model model() const;
  /// Call it after writing weights.
  void refresh_narrowed() const;

  Array weights;
  Array narrowed;  ///< the weights in the products' type; empty if that is fp32
  Array statistics;
  Array gradients;  ///< this and the next are empty in evaluation
  Array batch_statistics;
  int64_t batches_tracked = 0;

 private:
  std::vector<Range> slabs(int entry) const;

  const Network& network_;
  FlatLayout layout_;
};

}  // namespace throng
