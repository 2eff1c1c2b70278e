// First-fit placement of blocks in a range of offsets. The allocators of the CPU and the simulated GPU place tensors
// with it, and the memory plan runs it on their sizes alone, so that the plan counts the same gaps.
#pragma once

#include <cstdint>
#include <map>

namespace throng {

class BlockPlacer {
 public:
  /// Returns the offset of the lowest gap that holds `bytes`.
  int64_t place(int64_t bytes);
  void remove(int64_t offset);
  /// The highest end that any block has had.
  int64_t extent() const { return extent_; }
  int64_t bytes_in_use() const { return in_use_; }

 private:
  std::map<int64_t, int64_t> sizes_;  ///< the blocks' sizes, by offset
  std::map<int64_t, int64_t> gaps_;   ///< the sizes of the gaps below top_, by offset
  int64_t top_ = 0;
  int64_t extent_ = 0;
  int64_t in_use_ = 0;
};

}  // namespace throng
