// What the operating system says about this process and its machine.
#pragma once

#include <cstdint>
#include <string>

namespace throng {

std::string program_version();
std::string host_name();
std::string processor_name();

int64_t resident_bytes();
int64_t peak_resident_bytes();

/// The memory that all of this job's processes on the host may use together: the machine's, or its cgroup's if less.
int64_t host_memory_limit_bytes();

}  // namespace throng
