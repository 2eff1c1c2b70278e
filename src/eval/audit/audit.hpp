// `throng audit`: embeds a packed data set, and finds wrong labels, outliers, copies, twin classes and overlap with
// other sets. docs/auditing.md has the methods.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "eval/audit/findings.hpp"
#include "eval/audit/labels.hpp"

namespace throng::audit {

struct Request {
  ImageSet data;
  std::vector<ImageSet> against;
  std::string model;                        ///< as the page names it
  const TrainedClasses* centres = nullptr;  ///< a checkpoint whose sub-centres are to be used
  GivenThresholds given;
  bool near_copies = true;
  int64_t cases = 0;  ///< of each kind on the page
  Path findings_file;
  Path page_file;
};

/// On rank 0.
struct Outcome {
  Summary summary;
  std::vector<Threshold> thresholds;
  std::vector<std::string> notes;     ///< how the set was judged
  std::vector<std::string> warnings;  ///< why the findings may mislead
  int64_t dominant_classes = 0;
  int64_t judged_images = 0;
  double agreement = NAN;  ///< see LabelCheck
  nlohmann::json seconds;  ///< by stage
};

/// What the scratch folder needs at most.
int64_t scratch_bytes(const Request& request, int64_t dimensions);

/// Writes both files. Collective.
Outcome run(const Request& request, ImageEmbedder& embedder, const Workspace& workspace);

}  // namespace throng::audit
