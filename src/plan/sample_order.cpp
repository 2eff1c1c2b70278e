#include "plan/sample_order.hpp"

#include <algorithm>

namespace throng {

SampleOrder::SampleOrder(const BlockTable& table, uint64_t seed, int64_t window_bytes, int64_t epoch)
    : table_(table), seed_(seed), window_bytes_(window_bytes), epoch_(epoch) {}

int64_t SampleOrder::shard() const {
  return Permutation(table_.shards(), Random(seed_, "shards", epoch_))(shards_done_);
}

int64_t SampleOrder::block() const {
  const Range blocks = table_.blocks_of(shard());
  return blocks.begin + Permutation(blocks.size(), Random(seed_, "blocks", epoch_).fork(shards_done_))(blocks_done_);
}

void SampleOrder::advance() {
  if (++blocks_done_ < table_.blocks_of(shard()).size()) return;
  blocks_done_ = 0;
  ++shards_done_;
}

Window SampleOrder::next() {
  if (shards_done_ == table_.shards()) {
    ++epoch_;
    shards_done_ = position_ = 0;
  }
  Window window{.epoch = epoch_, .positions = {position_, position_}};
  for (int64_t weight = 0; shards_done_ < table_.shards(); advance()) {
    const int64_t candidate = block();
    weight += table_.weight(candidate);
    if (weight > window_bytes_ && !window.blocks.empty()) break;
    window.blocks.push_back(candidate);
    window.positions.end += table_.images_of(candidate).size();
  }
  std::ranges::sort(window.blocks);
  window.shuffle = Permutation(window.positions.size(), Random(seed_, "window", epoch_).fork(position_));
  position_ = window.positions.end;
  return window;
}

}  // namespace throng
