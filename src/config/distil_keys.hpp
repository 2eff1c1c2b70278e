// The deck's `objective` and [distil].
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace throng {

enum class ObjectiveKind { kClasses, kDistil, kClip, kSigLip };
enum class DistilLoss { kFeature, kAdaDistill };

struct DistilSettings {
  std::string teacher;  ///< empty for none
  DistilLoss loss = DistilLoss::kFeature;
  double weight = 1;  ///< of the feature loss
  std::string precision = "auto";
  bool pooled = false;
  bool averaged = false;
  // What a weights file may not show. "auto", 0 and an empty list infer it.
  std::string colour_order = "auto";
  std::vector<int64_t> size;
  std::string filter = "auto";
  std::vector<double> mean;
  std::vector<double> deviation;
  int64_t last_stride = 0;

  bool has_teacher() const { return !teacher.empty(); }
};

}  // namespace throng
