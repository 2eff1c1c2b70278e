// The deck's [data] and [augment].
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/units.hpp"

namespace throng {

struct DataSettings {
  std::string train;
  int64_t size = 112;
  int64_t window_bytes = 256 * kMiB;
  int64_t classes = 0;
  int64_t images = 0;
};

struct AugmentSettings {
  double flip = 0.5;
};

}  // namespace throng
