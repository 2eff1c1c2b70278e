#include "device/cpu/arena.hpp"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <algorithm>
#include <mutex>

#include "core/host.hpp"
#include "core/partition.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

constexpr int64_t kAlignment = 4 * kKiB;
constexpr size_t kSmallest = 32 * kKiB;  ///< malloc reuses smaller blocks well

thread_local int open_scopes = 0;

class Arena final : public c10::Allocator {
 public:
  /// Never destroyed, since LibTorch frees tensors until the process ends.
  static Arena& instance() {
    static auto* const arena = new Arena;
    return *arena;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = open_scopes > 0 && bytes >= kSmallest ? take(static_cast<int64_t>(bytes)) : nullptr;
    if (data == nullptr) data = c10::alloc_cpu(bytes);
    return {data, data, &release, c10::Device(c10::DeviceType::CPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  ArenaUse use() {
    const std::scoped_lock lock(mutex_);
    return {placer_.extent(), placer_.bytes_in_use()};
  }

 private:
  /// Takes addresses alone, and memory only as blocks reach them. Where addresses are rationed, malloc serves instead.
  Arena() {
    const int64_t wanted = host_memory_limit_bytes() / kGrowth * kGrowth;
    void* range = mmap(nullptr, wanted, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) return;
    base_ = static_cast<char*>(range);
    reserved_ = wanted;
    madvise(base_, reserved_, MADV_HUGEPAGE);
    c10::SetCPUAllocator(this, /*priority=*/1);
  }

  void* take(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    const int64_t offset = placer_.place(bytes);
    if (const int64_t end = ceil_div(offset + bytes, kGrowth) * kGrowth; end > usable_) {
      if (end > reserved_ || mprotect(base_ + usable_, end - usable_, PROT_READ | PROT_WRITE) != 0) {
        placer_.remove(offset);
        return nullptr;
      }
      usable_ = end;
    }
    return base_ + offset;
  }

  static void release(void* data) {
    Arena& arena = instance();
    const uintptr_t offset = reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(arena.base_);
    if (offset >= static_cast<uintptr_t>(arena.reserved_)) return c10::free_cpu(data);
    const std::scoped_lock lock(arena.mutex_);
    arena.placer_.remove(static_cast<int64_t>(offset));
  }

  static constexpr int64_t kGrowth = 8 * kMiB;
  std::mutex mutex_;
  BlockPlacer placer_;
  char* base_ = nullptr;
  int64_t reserved_ = 0;
  int64_t usable_ = 0;
};

}  // namespace

int64_t BlockPlacer::place(int64_t bytes) {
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

ArenaScope::ArenaScope() {
  Arena::instance();
  ++open_scopes;
}

ArenaScope::~ArenaScope() { --open_scopes; }

ArenaUse arena_use() { return Arena::instance().use(); }

}  // namespace throng
