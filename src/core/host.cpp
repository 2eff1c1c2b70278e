#include "core/host.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#include "core/files.hpp"
#include "core/partition.hpp"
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

/// The folders of this process's cgroups for `controller`, in cgroups v1 and v2, and of their ancestors: Slurm puts
/// a limit on the job's cgroup, some levels above the task's own.
std::vector<Path> cgroup_folders(const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':') + 1;
    const size_t second = line.find(':', first);
    const std::string controllers = line.substr(first, second - first);
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    const Path mount = Path("/sys/fs/cgroup") / (controllers.empty() ? "" : controller);
    for (Path group = line.substr(second + 1);; group = group.parent_path()) {
      folders.push_back(mount / group.relative_path());
      if (!group.has_relative_path()) break;
    }
  }
  return folders;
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
  for (const Path& folder : cgroup_folders("memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (int64_t bytes = 0; std::ifstream(folder / file) >> bytes) limit = std::min(limit, bytes);
    }
  }
  return limit;
}

int64_t core_quota_of(const Path& cgroup) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(cgroup / "cpu.max") >> quota >> period)) {
    std::ifstream(cgroup / "cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : INT32_MAX;
}

int64_t host_core_quota() {
  int64_t cores = INT32_MAX;
  for (const Path& folder : cgroup_folders("cpu")) cores = std::min(cores, core_quota_of(folder));
  return cores;
}

std::string machine_id() {
  std::string boot;
  return std::ifstream("/proc/sys/kernel/random/boot_id") >> boot ? boot : host_name();
}

}  // namespace throng
