#include "device/allocation_meter.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/host.hpp"
#include "core/units.hpp"
#include "device/aten.hpp"

namespace throng {
namespace {

thread_local AllocationMeter* counting = nullptr;

}  // namespace

AllocationMeter::AllocationMeter(std::string what) : what_(std::move(what)), limit_(host_memory_limit_bytes()) {
  require(counting == nullptr, "a thread must have one allocation meter at a time");
  const CachingAllocatorScope scope;  // the first one installs the allocator that reports to a meter
  counting = this;
}

AllocationMeter::~AllocationMeter() { counting = nullptr; }

AllocationMeter* AllocationMeter::current() { return counting; }

int64_t AllocationMeter::take_peak() { return std::exchange(peak_, in_use_); }

void AllocationMeter::check_room(int64_t bytes) const {
  if (bytes >= 0 && bytes <= limit_ - in_use_) return;
  throw InputError("{} needs more than this host's {} for its smallest batch. Export it for a smaller batch or input.",
                   what_, format_bytes(limit_));
}

void AllocationMeter::add(const void* block, int64_t bytes) {
  sizes_[block] = bytes;
  in_use_ += bytes;
  peak_ = std::max(peak_, in_use_);
}

void AllocationMeter::remove(const void* block) {
  if (const auto counted = sizes_.extract(block)) in_use_ -= counted.mapped();
}

}  // namespace throng
