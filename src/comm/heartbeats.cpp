#include "comm/heartbeats.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <sstream>
#include <tuple>
#include <vector>

namespace throng {
namespace {

constexpr int kLineBytes = 256;
constexpr size_t kMostListed = 4;

std::optional<Heartbeat> parse_line(const std::string& line) {
  Heartbeat beat;
  std::string word;
  std::istringstream words(line);
  words >> word >> beat.rank >> word >> beat.host >> word >> beat.step >> word >> word >> word >> beat.pulse >> word >>
      beat.idle_s >> word >> beat.allowed_s >> word >> std::ws;
  if (!std::getline(words, beat.phase)) return std::nullopt;
  beat.phase.erase(beat.phase.find_last_not_of(' ') + 1);
  return beat;
}

std::string position(const Heartbeat& beat) {
  return beat.step > 0 ? fmt::format("step {}, {}", beat.step, beat.phase) : beat.phase;
}

std::string describe_location(const Heartbeat& beat) {
  return fmt::format("rank {} ({}), {}", beat.rank, beat.host, position(beat));
}

std::string listed(std::vector<std::string> items) {
  if (const size_t count = items.size(); count > kMostListed) {
    items.resize(kMostListed);
    items.push_back(fmt::format("and {} more", count - kMostListed));
  }
  return fmt::to_string(fmt::join(items, "; "));
}

/// Blames the rank that is furthest behind, and of those the one idle longest: the others ran on until they needed it.
std::string blame_longest_idle(const std::vector<Heartbeat>& alive) {
  const Heartbeat& culprit =
      *std::ranges::max_element(alive, {}, [](const Heartbeat& beat) { return std::tuple(-beat.step, beat.idle_s); });
  std::map<std::string, int> counts;
  for (const Heartbeat& beat : alive) {
    if (beat.rank != culprit.rank) ++counts[position(beat)];
  }
  std::vector<std::string> others;
  others.reserve(counts.size());
  for (const auto& [place, count] : counts) others.push_back(fmt::format("{} at {}", count, place));
  return fmt::format("{}: alive, but stuck{}.", describe_location(culprit),
                     others.empty() ? "" : fmt::format(" the longest (other ranks: {})", listed(others)));
}

}  // namespace

void write_heartbeat(const Path& file, int slot, const Heartbeat& beat) {
  std::string line =
      fmt::format("rank {} host {} step {} time {} pulse {} idle_s {:.3f} allowed_s {} phase {}", beat.rank, beat.host,
                  beat.step, std::time(nullptr), beat.pulse, beat.idle_s, beat.allowed_s, beat.phase);
  line.resize(kLineBytes, ' ');
  line.back() = '\n';
  // Opened each time, because NFS shows a write to other hosts only once the file is closed.
  const int descriptor = open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return;
  std::ignore = pwrite(descriptor, line.data(), line.size(), static_cast<off_t>(slot) * kLineBytes);
  close(descriptor);
}

Heartbeats read_heartbeats(const Path& folder) {
  Heartbeats beats;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    std::ifstream file(entry.path(), std::ios::binary);
    for (std::string line(kLineBytes, ' '); file.read(line.data(), kLineBytes);) {
      if (const std::optional<Heartbeat> beat = parse_line(line)) beats[beat->rank] = *beat;
    }
  }
  return beats;
}

std::optional<std::string> explain_stall(const Heartbeats& before, const Heartbeats& now, double timeout_s) {
  std::vector<std::string> frozen;
  std::vector<Heartbeat> alive;
  for (const auto& [rank, beat] : now) {
    if (beat.phase == kFinishedPhase) continue;
    if (before.contains(rank) && before.at(rank).pulse == beat.pulse) {
      frozen.push_back(describe_location(beat));
    } else {
      alive.push_back(beat);
    }
  }
  // This rank is alive, so if not even its own heartbeat has changed, the file system is at fault.
  if (alive.empty()) return "no rank's heartbeat reaches the run folder. Its file system may have stalled.";
  if (!frozen.empty()) return fmt::format("{}: stopped responding.", listed(frozen));
  const auto is_in_slow_phase = [&](const Heartbeat& beat) {
    return beat.allowed_s > timeout_s && beat.idle_s < beat.allowed_s;
  };
  if (std::ranges::any_of(alive, is_in_slow_phase)) return std::nullopt;
  return blame_longest_idle(alive);
}

}  // namespace throng
