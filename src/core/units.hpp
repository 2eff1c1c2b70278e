// Sizes and durations as people read and write them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace throng {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;
constexpr int64_t kGiB = 1024 * kMiB;

/// Reads "40GiB", "1.5 GB" or "4096". KB to TB are powers of 1000; KiB to TiB, and K to T as in Slurm, of 1024.
/// `what` names the setting in the error.
int64_t parse_bytes(std::string_view text, std::string_view what);

std::string format_bytes(int64_t bytes);
std::string format_duration(double seconds);

}  // namespace throng
