// The deck's [backbone].
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace throng {

struct BackboneSettings {
  std::string arch = "iresnet";
  std::vector<int64_t> widths{64, 128, 256, 512};
  std::vector<int64_t> depths{2, 2, 2, 2};
  int64_t embedding = 512;
  bool bgr = false;  ///< the colour order that the network takes
};

}  // namespace throng
