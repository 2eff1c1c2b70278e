// The deck's [validation].
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace throng {

struct ValidationSettings {
  std::vector<std::string> pairs;
  std::vector<std::string> images;
  std::vector<std::string> retrieval;
  std::vector<std::string> classification;
  bool flip_retrieval = false;
  int64_t every_steps = 0;

  bool any() const { return !pairs.empty() || !retrieval.empty() || !classification.empty(); }
};

}  // namespace throng
