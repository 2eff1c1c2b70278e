// The deck's [data] and [augment].
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/framing.hpp"
#include "core/units.hpp"

namespace throng {

enum class OnBadSample { kFail, kReplace };

/// Whether classes of one name in several training sets are one class. kAuto merges them, unless that is in doubt.
enum class SharedNames { kAuto, kMerge, kApart };

struct DataSettings {
  std::vector<std::string> train;
  std::vector<double> weights;  ///< one for each of `train`, or none
  SharedNames shared_names = SharedNames::kAuto;
  Framing framing;
  int64_t window_bytes = 256 * kMiB;
  OnBadSample on_bad = OnBadSample::kFail;
  bool collective = true;
  std::string hints;  ///< "key=value,key=value"
  int64_t threads = 0;
  int64_t classes = 0;
  int64_t images = 0;

  /// The folders of `train` for a message: "data/a", or "data/a + data/b".
  std::string train_in_words() const;
  /// The MPI-IO hints as key, value, key, value. Empty if `hints` is malformed.
  std::vector<std::string> hint_words() const;
};

/// The chance of each, in the order in which they are applied.
struct AugmentSettings {
  double resized_crop = 0;
  double resized_crop_min_area = 0.08;
  bool reduced_decoding = false;  ///< whether a resized crop may come from a JPEG that is decoded at a reduced scale
  double crop = 0;
  double low_res = 0;
  double colour = 0;
  double flip = 0.5;
  double erase = 0;
};

}  // namespace throng
