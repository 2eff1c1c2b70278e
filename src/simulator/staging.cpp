#include "simulator/staging.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "core/partition.hpp"
#include "simulator/memory.hpp"

namespace throng::simulator {
namespace {

/// One allocation. A queued copy keeps it alive.
class Block {
 public:
  explicit Block(int64_t bytes)
      : start_(static_cast<std::byte*>(Memory::instance().allocate(Region::kStaging, bytes))), bytes_(bytes) {
    unprotect();
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { Memory::instance().release(start_); }

  std::byte* start() const { return start_; }

  void expect_download(std::span<std::byte> destination) {
    unprotect();
    std::ranges::fill(destination, std::byte{0xFF});
    expected_.push_back(range_of(destination));
    protect_expected();
  }

  /// Downloads finish in the order of their launch.
  void finish_download(const Work& copy) {
    unprotect();
    copy();
    expected_.erase(expected_.begin());
    protect_expected();
  }

 private:
  Range range_of(std::span<std::byte> part) const { return Range{0, std::ssize(part)}.shifted(part.data() - start_); }
  void unprotect() const { set_pages_accessible(start_, bytes_, true); }

  void protect_expected() const {
    const int64_t page = sysconf(_SC_PAGESIZE);
    for (const Range bytes : expected_) {
      const int64_t begin = ceil_div(bytes.begin, page) * page;
      const int64_t end = bytes.end == bytes_ ? bytes_ : bytes.end / page * page;
      if (begin < end) set_pages_accessible(start_ + begin, end - begin, false);
    }
  }

  std::byte* start_;
  int64_t bytes_;
  std::vector<Range> expected_;  ///< the bytes of each queued download
};

std::mutex mutex;
std::map<const std::byte*, std::weak_ptr<Block>> blocks;  ///< by their start

std::shared_ptr<Block> block_of(std::span<std::byte> part) {
  const std::scoped_lock lock(mutex);
  std::erase_if(blocks, [](const auto& entry) { return entry.second.expired(); });
  const auto after = blocks.upper_bound(part.data());
  require(is_staging(part.data()) && after != blocks.begin(), "a queued copy's host side must be staging memory");
  return std::prev(after)->second.lock();
}

}  // namespace

std::shared_ptr<void> allocate_staging(int64_t bytes) {
  const auto block = std::make_shared<Block>(bytes);
  const std::scoped_lock lock(mutex);
  blocks[block->start()] = block;
  return {block, block->start()};
}

bool is_staging(const void* address) { return Memory::instance().region_of(address) == Region::kStaging; }

Launch upload(std::span<std::byte> source, Work copy) {
  return [block = block_of(source), source, copy = std::move(copy)]() -> Work {
    return [block, source, copy, launched = std::vector(source.begin(), source.end())] {
      require(std::ranges::equal(source, launched),
              "staging memory must not be rewritten before the copy that was queued from it has run");
      copy();
    };
  };
}

Launch download(std::span<std::byte> destination, Work copy) {
  return [block = block_of(destination), destination, copy = std::move(copy)]() -> Work {
    block->expect_download(destination);
    return [block, copy] { block->finish_download(copy); };
  };
}

}  // namespace throng::simulator
