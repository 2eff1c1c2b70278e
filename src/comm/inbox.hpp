// Collects what a series of all-to-alls brings a rank.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

#include "comm/communicator.hpp"

namespace throng {

/// It keeps its memory from one series to the next, since the first touch of a page costs more than receiving into it.
class Inbox {
 public:
  /// Collective. As Communicator::all_to_all(), but appends what arrives.
  void all_to_all(const Communicator& ranks, std::span<const std::byte> send, std::span<const int64_t> send_bytes);

  /// Touches the memory for `count` bytes now, while all ranks can do so at once. Senders would otherwise wait for it.
  void prepare_for(size_t count);

  std::span<const std::byte> bytes() const { return {memory_.get(), size_}; }
  void clear() { size_ = 0; }

 private:
  /// Returns the start of `count` more bytes.
  std::byte* grow(size_t count);

  std::unique_ptr<std::byte, decltype(&std::free)> memory_{nullptr, &std::free};
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace throng
