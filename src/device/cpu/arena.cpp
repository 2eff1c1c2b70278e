// The CPU's caching allocator. malloc hands large blocks back to the system, so every step would fault all its pages in
// again. An arena keeps them, and as each step asks for the same sizes, it stops growing after the first.
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <mutex>

#include "core/block_placer.hpp"
#include "core/host.hpp"
#include "core/partition.hpp"
#include "core/units.hpp"
#include "device/allocation_meter.hpp"
#include "device/aten.hpp"

namespace throng {
namespace {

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
    AllocationMeter* meter = AllocationMeter::current();
    if (meter != nullptr) meter->check_room(static_cast<int64_t>(bytes));
    void* data = open_scopes > 0 && bytes >= kSmallest ? take(static_cast<int64_t>(bytes)) : nullptr;
    if (data == nullptr) data = c10::alloc_cpu(bytes);
    if (meter != nullptr) meter->add(data, static_cast<int64_t>(bytes));
    return {data, data, &release, c10::Device(c10::DeviceType::CPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

 private:
  /// Reserves address space, and commits memory only as blocks reach it. Under `ulimit -v`, malloc may serve instead.
  Arena() {
    c10::SetCPUAllocator(this, /*priority=*/1);
    const int64_t wanted = host_memory_limit_bytes() / kGrowth * kGrowth;
    void* range = mmap(nullptr, wanted, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) return;
    base_ = static_cast<char*>(range);
    reserved_ = wanted;
    madvise(base_, reserved_, MADV_HUGEPAGE);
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
    if (AllocationMeter* meter = AllocationMeter::current()) meter->remove(data);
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

CachingAllocatorScope::CachingAllocatorScope() {
  Arena::instance();
  ++open_scopes;
}

CachingAllocatorScope::~CachingAllocatorScope() { --open_scopes; }

}  // namespace throng
