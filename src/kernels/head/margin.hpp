// The margins: what becomes of the cosine between a sample and its own class.
#pragma once

#include <cmath>

#include "config/head_keys.hpp"
#include "core/portable.hpp"

namespace throng::kernels {

struct MarginRule {
  Margin kind = Margin::kCosFace;
  bool unit_slope = false;
  float m = 0;
  float h = 0;  ///< AdaFace's, as the next two
  float norm_mean = 0;
  float norm_std = 1;
};

/// The target's logit before scaling, and its derivative by the cosine.
struct Margined {
  float value;
  float slope;
};

THRONG_PORTABLE float bounded(float value, float low, float high) {
  return value < low ? low : (value > high ? high : value);  // a NaN stays one
}

/// The norm as AdaFace sees it.
THRONG_PORTABLE float clipped_norm(float norm) { return bounded(norm, 0.001F, 100); }

/// cos(acos(cosine) + shift). A clamp that acts has no slope, as under automatic differentiation.
THRONG_PORTABLE Margined turned(float cosine, float shift, float eps, bool unit_slope) {
  const float held = bounded(cosine, eps - 1, 1 - eps);
  const float theta = acosf(held);
  if (unit_slope) return {cosf(theta + shift), 1};
  const float angle = bounded(theta + shift, eps, 3.14159265F - eps);
  return {cosf(angle), held == cosine && angle == theta + shift ? sinf(angle) / sinf(theta) : 0};
}

/// `norm` is the raw embedding's.
THRONG_PORTABLE Margined apply_margin(const MarginRule& rule, float cosine, float norm) {
  switch (rule.kind) {
    case Margin::kCosFace:
      return {cosine - rule.m, 1};
    case Margin::kArcFace:
      return turned(cosine, rule.m, rule.unit_slope ? 0 : 1e-4F, rule.unit_slope);
    case Margin::kAdaFace: {
      const float quality = bounded(rule.h * (clipped_norm(norm) - rule.norm_mean) / (rule.norm_std + 1e-3F), -1, 1);
      const Margined angular = turned(cosine, -rule.m * quality, 1e-3F, rule.unit_slope);
      return {angular.value - rule.m - rule.m * quality, angular.slope};
    }
    default:
      return {cosine, 1};
  }
}

}  // namespace throng::kernels
