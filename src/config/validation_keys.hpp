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
  std::vector<std::string> queries;
  std::vector<std::string> gallery;  ///< one for all of `queries`, or one for each
  std::vector<std::string> cameras;  ///< one rule for all of `retrieval` and `queries`, or one for each
  std::string junk = "auto";
  std::string distractors = "auto";
  std::vector<std::string> classification;
  std::vector<std::string> captions;
  bool flip_retrieval = false;
  int64_t every_steps = 0;
  std::string best_by;  ///< "METRIC" or "SET/METRIC"; empty for the mean of the sets' headline metrics

  bool any() const {
    return !pairs.empty() || !retrieval.empty() || !queries.empty() || !classification.empty() || !captions.empty();
  }
};

}  // namespace throng
