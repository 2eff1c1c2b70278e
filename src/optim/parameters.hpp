// A state dict on the device. Its entries share a few flat arrays, so that one kernel updates them all, and an
// all-reduce can take any run of their gradients.
#pragma once

#include <vector>

#include "device/array.hpp"
#include "optim/entry.hpp"

namespace throng {

/// Where the entries lie. Parameters share one matrix and statistics another, both in the order of use. Each entry
/// starts on a new row.
struct FlatLayout {
  static constexpr int64_t kColumns = 256;

  explicit FlatLayout(const std::vector<Entry>& entries);

  std::vector<Range> rows;  ///< [entries]; empty for a counter
  int64_t parameter_rows = 0;
  int64_t statistic_rows = 0;
  int64_t moving_statistic_rows = 0;  ///< the first ones; the locked statistics follow them
};

/// Reorders each of `rows`, host fp32, in place: from our [pixels, channels] to PyTorch's [channels, pixels].
void to_pytorch_order(const Buffer& rows, int64_t pixels);

class Parameters {
 public:
  enum class Use { kEvaluation, kTraining };

  /// All values start at zero. `product_type` is the type in which matrix products read the weights.
  Parameters(std::vector<Entry> entries, DType product_type, const Device& device, Use use);

  const std::vector<Entry>& entries() const { return entries_; }
  const FlatLayout& layout() const { return layout_; }

  /// An entry's part of a flat array, as [entry.rows(), the other dimensions]. It is empty for kNone.
  Buffer part(const Buffer& flat, int entry) const;
  /// The entry's part of `weights` or of `statistics`.
  Buffer value(int entry) const;
  /// Where a step adds up the entry's gradient or batch statistic. It is empty for a frozen entry.
  Buffer total(int entry) const;

  /// Sets some rows of an entry's `part` from host fp32 values in PyTorch's order.
  void write(const Buffer& part, int entry, Range rows, const Buffer& from) const;

  /// Draws every entry as its `initial` says. The values depend on the seed alone.
  void initialise(int64_t seed);
  void load(const Weights& from);
  Weights to_host() const;
  /// Copies `weights` to `narrowed`. Call it after writing weights.
  void refresh_narrowed() const;

  Array weights;           ///< [parameter_rows, kColumns] fp32
  Array narrowed;          ///< the same in the products' 16-bit type; empty if products read fp32
  Array gradients;         ///< the same in fp32; empty in evaluation
  Array statistics;        ///< [statistic_rows, kColumns] fp32: BatchNorm's running means and variances
  Array batch_statistics;  ///< the same of this step's global batch; empty in evaluation
  int64_t batches_tracked = 0;

 private:
  std::vector<Range> slabs(int entry) const;

  std::vector<Entry> entries_;
  FlatLayout layout_;
};

}  // namespace throng
