// The deck's [head].
#pragma once

#include <cstdint>
#include <string>

namespace throng {

enum class Margin { kCosFace, kArcFace, kAdaFace, kSoftmax };
enum class MarginGradient { kExact, kUnitSlope };
enum class HeadState { kFloat32, kBFloat16 };
enum class HeadUpdate { kExact, kSampled };

/// The two values of head.init that are no path.
constexpr const char* kRandomCentres = "random";
constexpr const char* kCentresFromData = "data";

struct HeadSettings {
  std::string init = kRandomCentres;
  std::string names_from;
  bool level_new = true;
  Margin margin = Margin::kCosFace;
  double m = 0.4;
  double scale = 64;
  MarginGradient gradient = MarginGradient::kExact;
  double filter = 0;
  double smoothing = 0;
  double h = 0.333;
  double alpha = 0.01;
  double norm_mean = 20;
  double norm_std = 100;
  int64_t sub_centres = 1;
  double sample_rate = 1;
  HeadState state = HeadState::kFloat32;
  HeadUpdate update = HeadUpdate::kExact;
  int64_t tile = 0;
  bool recompute = false;

  bool starts_from_checkpoint() const { return init != kRandomCentres && init != kCentresFromData; }
};

}  // namespace throng
