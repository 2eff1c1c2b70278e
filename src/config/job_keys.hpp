// The deck's [checkpoint], [log] and [watchdog]: how a job is looked after, none of which changes its result.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace throng {

struct CheckpointSettings {
  int64_t every_steps = 0;
};

struct LogSettings {
  int64_t every_steps = 1;
};

struct WatchdogSettings {};

}  // namespace throng
