#include "core/block_placer.hpp"

#include <algorithm>

#include "core/partition.hpp"

namespace throng {

int64_t BlockPlacer::place(int64_t bytes) {
  constexpr int64_t kAlignment = 4096;
  const int64_t size = std::max<int64_t>(1, ceil_div(bytes, kAlignment)) * kAlignment;
  const auto gap = std::ranges::find_if(gaps_, [&](const auto& each) { return each.second >= size; });
  int64_t offset = top_;
  if (gap == gaps_.end()) {
    top_ += size;
    extent_ = std::max(extent_, top_);
  } else {
    offset = gap->first;
    if (gap->second > size) gaps_[offset + size] = gap->second - size;
    gaps_.erase(gap);
  }
  sizes_[offset] = size;
  in_use_ += size;
  return offset;
}

void BlockPlacer::remove(int64_t offset) {
  Range freed{offset, offset + sizes_.at(offset)};
  sizes_.erase(offset);
  in_use_ -= freed.size();
  if (const auto next = gaps_.extract(freed.end)) freed.end += next.mapped();
  if (auto before = gaps_.lower_bound(offset); before != gaps_.begin()) {
    --before;
    if (before->first + before->second == offset) {
      freed.begin = before->first;
      gaps_.erase(before);
    }
  }
  if (freed.end == top_) {
    top_ = freed.begin;
  } else {
    gaps_[freed.begin] = freed.size();
  }
}

}  // namespace throng
