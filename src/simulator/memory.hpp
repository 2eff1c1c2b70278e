// The simulated GPU's address space. Device memory is protected unless a stream is running, so host code that touches
// it gets a segmentation fault, with a message that says why.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>

#include "core/block_placer.hpp"

namespace throng::simulator {

enum class Region {
  kDevice,
  kGraphs,   ///< what is allocated during a capture, which nothing else may use while the graphs exist
  kStaging,  ///< pinned host memory, which staging.hpp protects
};

class Memory {
 public:
  /// Never destroyed, since LibTorch frees tensors until the process ends.
  static Memory& instance();

  /// Whole pages, which are still protected.
  void* allocate(Region region, int64_t bytes);
  void release(void* memory);
  /// Empty for ordinary host memory.
  std::optional<Region> region_of(const void* address) const;

  /// The graphs are gone, so their memory no longer counts as held.
  void drop_graph_memory();
  /// Outside graphs.
  int64_t bytes_in_use() { return placer(Region::kDevice).bytes_in_use(); }
  int64_t peak_bytes() const { return peak_bytes_; }
  int64_t limit_bytes() const { return region_bytes_; }

  /// Lifts the protection from device memory, or puts it back.
  void set_accessible(bool accessible);

 private:
  Memory();
  std::byte* start_of(Region region) const { return base_ + static_cast<int64_t>(region) * region_bytes_; }
  BlockPlacer& placer(Region region) { return placers_.at(static_cast<size_t>(region)); }

  int64_t region_bytes_;
  std::byte* base_;
  std::mutex mutex_;
  std::array<BlockPlacer, 3> placers_;  ///< by Region
  int64_t graph_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

/// Makes whole pages readable and writable, or neither.
void set_pages_accessible(void* start, int64_t bytes, bool accessible);

}  // namespace throng::simulator
