// Where a pass's tensors live on a CPU. malloc hands large blocks back to the system, so every step would fault all its
// pages in again; an arena keeps them, and as each step asks for the same sizes it stops growing after the first.
// On a GPU, LibTorch's own allocator does this.
#pragma once

#include <cstdint>
#include <map>

namespace throng {

/// Places blocks in a range of offsets, each in the lowest gap that holds it. The cost model runs one too.
class BlockPlacer {
 public:
  int64_t place(int64_t bytes);
  void remove(int64_t offset);
  /// The highest end that a block has had.
  int64_t extent() const { return extent_; }
  int64_t bytes_in_use() const { return in_use_; }

 private:
  std::map<int64_t, int64_t> sizes_;  ///< of the blocks, by offset
  std::map<int64_t, int64_t> gaps_;   ///< their sizes by offset, below top_
  int64_t top_ = 0;
  int64_t extent_ = 0;
  int64_t in_use_ = 0;
};

/// While one exists, the large host tensors that this thread makes come from the process's arena. They may outlive it.
class ArenaScope {
 public:
  ArenaScope();
  ArenaScope(const ArenaScope&) = delete;
  ArenaScope& operator=(const ArenaScope&) = delete;
  ~ArenaScope();
};

struct ArenaUse {
  int64_t extent_bytes = 0;
  int64_t bytes_in_use = 0;
};

ArenaUse arena_use();

}  // namespace throng
