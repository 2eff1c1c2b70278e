// What the operating system says about this process and its machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace throng {

std::string program_version();
std::string host_name();
std::string processor_name();

int64_t resident_bytes();
int64_t peak_resident_bytes();

/// The memory that all of this job's processes on the host may use together: the machine's, or its cgroup's if less.
int64_t host_memory_limit_bytes();

/// How many cores' time a container's quota allows, rounded up. Without a quota it is beyond any machine's count.
int64_t host_core_quota();
/// The same of one cgroup's folder.
int64_t core_quota_of(const std::filesystem::path& cgroup);

/// Equal for processes under one kernel, even in containers that have their own host names.
std::string machine_id();

}  // namespace throng
