#include "comm/inbox.hpp"

#include <algorithm>
#include <new>

namespace throng {

void Inbox::all_to_all(const Communicator& ranks, std::span<const std::byte> send,
                       std::span<const int64_t> send_bytes) {
  ranks.all_to_all(send, send_bytes, [this](size_t bytes) { return grow(bytes); });
}

void Inbox::prepare_for(size_t count) {
  std::fill_n(grow(count), count, std::byte{0});
  size_ -= count;
}

// realloc() moves a large block by remapping its pages. A vector would copy them, and hold both blocks meanwhile.
std::byte* Inbox::grow(size_t count) {
  if (size_ + count > capacity_) {
    std::byte* old = memory_.release();
    memory_.reset(static_cast<std::byte*>(std::realloc(old, size_ + count)));
    if (memory_ == nullptr) {
      memory_.reset(old);
      throw std::bad_alloc();
    }
    capacity_ = size_ + count;
  }
  size_ += count;
  return memory_.get() + (size_ - count);
}

}  // namespace throng
