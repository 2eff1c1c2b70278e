// What each rank was last known to be doing: one text file a node, with a line of fixed length for each of its ranks.
// A frozen rank cannot speak, but the others can see that its line has stopped changing.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "core/files.hpp"

namespace throng {

struct Heartbeat {
  int rank = 0;
  std::string host;
  int64_t step = 0;
  std::string phase;
  int64_t pulse = 0;     ///< counts the writes, so that no two hosts' clocks are ever compared
  double idle_s = 0;     ///< since the rank last got anywhere
  double allowed_s = 0;  ///< how long it may be idle in this phase
};

/// A rank's last phase. Nobody waits for its pulse.
constexpr const char* kFinishedPhase = "finished";

using Heartbeats = std::map<int, Heartbeat>;

/// Overwrites line `slot` of `file`, which needs no new space on a full disk. Never throws: a lost pulse is harmless.
void write_heartbeat(const Path& file, int slot, const Heartbeat& heartbeat);

/// Every line that can be read from the files in `folder`.
Heartbeats read_heartbeats(const Path& folder);

/// Who holds the job up, given two readings some pulses apart. Empty while all ranks pulse and one of them is in a
/// phase that is allowed more than `timeout_s` and has time left, since the others may rightly be waiting for it.
std::optional<std::string> explain_stall(const Heartbeats& before, const Heartbeats& now, double timeout_s);

}  // namespace throng
