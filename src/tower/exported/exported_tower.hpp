// The working Tower of an exported model. It hands a batch's fields to the passes, in the sizes that the graphs take.
#pragma once

#include <memory>

#include "tower/exported/passes.hpp"

namespace throng::exported {

struct TowerOptions {
  int64_t images_evaluated_together = 1;
  int64_t captions_evaluated_together = 1;
  bool cuts_in_evaluation = false;  ///< the text side stops at the longest caption; see cut_length()
  bool cuts_in_training = false;
  int64_t batch = 0;  ///< the global batch; 0 for a tower that only evaluates
  int64_t seed = 0;
};

/// `spec` describes `model`.
std::unique_ptr<Tower> make_tower(const TowerSpec& spec, const std::shared_ptr<const Model>& model,
                                  const Method& method, const Device& device, const TowerOptions& options);

}  // namespace throng::exported
