#include "core/host.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#include "core/files.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

/// The value on the first "key: value" line of a file in /proc.
std::string proc_field(const char* file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key)) return std::string(trim(std::string_view(line).substr(line.find(':') + 1)));
  }
  return {};
}

int64_t proc_bytes(const char* file, std::string_view key) {
  return std::strtoll(proc_field(file, key).c_str(), nullptr, 10) * kKiB;
}

/// Slurm puts the limit on the job's cgroup, some levels above the task's own.
int64_t tightest_limit(const Path& mount, Path group, const char* file, int64_t limit) {
  for (;; group = group.parent_path()) {
    int64_t bytes = 0;
    if (std::ifstream(mount / group.relative_path() / file) >> bytes) limit = std::min(limit, bytes);
    if (!group.has_relative_path()) return limit;
  }
}

}  // namespace

std::string program_version() { return THRONG_VERSION; }

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string processor_name() { return proc_field("/proc/cpuinfo", "model name"); }

int64_t resident_bytes() { return proc_bytes("/proc/self/status", "VmRSS"); }

int64_t peak_resident_bytes() { return proc_bytes("/proc/self/status", "VmHWM"); }

int64_t host_memory_limit_bytes() {
  int64_t limit = proc_bytes("/proc/meminfo", "MemTotal");
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const Path group = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (line.starts_with("0::")) limit = tightest_limit("/sys/fs/cgroup", group, "memory.max", limit);
    if (line.find(":memory:") != std::string::npos) {
      limit = tightest_limit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes", limit);
    }
  }
  return limit;
}

}  // namespace throng
