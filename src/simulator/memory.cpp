#include "simulator/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <string_view>

#include "core/error.hpp"
#include "core/host.hpp"
#include "core/partition.hpp"
#include "core/units.hpp"

namespace throng::simulator {
namespace {

constexpr int64_t kRegions = 3;

struct sigaction earlier_handler;

/// Says what was touched. The instruction then faults again, and the earlier handler shows where.
void explain_fault(int /*number*/, siginfo_t* fault, void* /*context*/) {
  if (const std::optional<Region> region = Memory::instance().region_of(fault->si_addr)) {
    const std::string_view line =
        region == Region::kStaging
            ? "error: host code touched staging memory before a queued copy into it had run. Wait for the device "
              "first.\n"
            : "error: host code touched the GPU's memory. Use a kernel, an operator, a copy or a collective.\n";
    [[maybe_unused]] const auto ignored = write(STDERR_FILENO, line.data(), line.size());
  }
  sigaction(SIGSEGV, &earlier_handler, nullptr);
}

std::byte* reserve_addresses(int64_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    throw Error("the simulated GPU cannot reserve {} of addresses. Raise `ulimit -v`.", format_bytes(bytes));
  }
  return static_cast<std::byte*>(start);
}

}  // namespace

Memory& Memory::instance() {
  static auto* const memory = new Memory;
  return *memory;
}

Memory::Memory()
    : region_bytes_(ceil_div(host_memory_limit_bytes(), kGiB) * kGiB),
      base_(reserve_addresses(kRegions * region_bytes_)) {
  struct sigaction action{};
  action.sa_sigaction = explain_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, &earlier_handler);
}

void* Memory::allocate(Region region, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t offset = placer(region).place(ceil_div(std::max<int64_t>(bytes, 1), page) * page);
  if (offset + bytes > region_bytes_) {
    placer(region).remove(offset);
    throw Error("the simulated GPU is out of memory: it has the host's {}. Use a smaller batch or model.",
                format_bytes(region_bytes_));
  }
  if (region == Region::kGraphs) graph_bytes_ = std::max(graph_bytes_, offset + bytes);
  peak_bytes_ = std::max(peak_bytes_, placer(Region::kDevice).bytes_in_use() + graph_bytes_);
  return start_of(region) + offset;
}

void Memory::release(void* memory) {
  const std::optional<Region> region = region_of(memory);
  if (!region) return;
  const std::scoped_lock lock(mutex_);
  placer(*region).remove(static_cast<std::byte*>(memory) - start_of(*region));
}

std::optional<Region> Memory::region_of(const void* address) const {
  const uintptr_t index = (reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base_)) / region_bytes_;
  if (index >= kRegions) return std::nullopt;
  return static_cast<Region>(index);
}

void Memory::drop_graph_memory() {
  const std::scoped_lock lock(mutex_);
  graph_bytes_ = 0;
}

void Memory::set_accessible(bool accessible) {
  const std::scoped_lock lock(mutex_);
  for (const Region region : {Region::kDevice, Region::kGraphs}) {
    set_pages_accessible(start_of(region), std::min(placer(region).extent(), region_bytes_), accessible);
  }
}

void set_pages_accessible(void* start, int64_t bytes, bool accessible) {
  if (mprotect(start, bytes, accessible ? PROT_READ | PROT_WRITE : PROT_NONE) == 0) return;
  throw Error("the host refuses the simulated GPU {} of memory. Use a smaller batch or model.", format_bytes(bytes));
}

}  // namespace throng::simulator
