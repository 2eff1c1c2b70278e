// The deck's [train], [optimizer] and [layout].
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/buffer.hpp"

namespace throng {

enum class Precision { kFloat32, kBFloat16, kFloat16 };

/// The names of Precision's values, in order.
inline std::vector<std::string> precision_names() { return {"fp32", "bf16", "fp16"}; }
Precision precision_named(const std::string& name);

constexpr DType compute_type(Precision precision) {
  if (precision == Precision::kFloat32) return DType::kFloat32;
  return precision == Precision::kBFloat16 ? DType::kBFloat16 : DType::kFloat16;
}

struct TrainSettings {
  int64_t epochs = 20;
  int64_t batch = 512;
  int64_t micro_batch = 128;
  Precision precision = Precision::kBFloat16;
  int64_t max_steps = 0;
  double loss_scale = 65536;
  int64_t max_skipped = 10;
  bool bf16_gradients = false;
  bool graphs = true;
  double ema = 0;  ///< the decay of the weights' average; 0 keeps none
};

/// BatchNorm's statistics are noisy in a smaller micro-batch than this.
constexpr int64_t kSoundMicroBatch = 16;

/// The sentence, with a space before it, that must follow advice to use a micro-batch below kSoundMicroBatch. Empty for
/// a larger one, and where BatchNorm's statistics are frozen.
std::string batch_norm_caveat(int64_t micro_batch, bool has_frozen_norms);

/// LARS is SGD, and LAMB is AdamW, with each weight tensor's step scaled to the tensor's own norm.
enum class OptimizerKind { kSgd, kAdamW, kLars, kLamb };

constexpr bool keeps_adam_moments(OptimizerKind kind) {
  return kind == OptimizerKind::kAdamW || kind == OptimizerKind::kLamb;
}
constexpr bool uses_trust_ratios(OptimizerKind kind) {
  return kind == OptimizerKind::kLars || kind == OptimizerKind::kLamb;
}

enum class Schedule { kPoly, kStep, kCosine, kConstant };
enum class SparedFromDecay { kNone, kNorms, kVectors };

struct OptimizerSettings {
  OptimizerKind kind = OptimizerKind::kSgd;
  double lr = 0.1;
  double head_lr_factor = 1;
  double layer_decay = 1;
  double trust = 0.001;
  double momentum = 0.9;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 5e-4;
  SparedFromDecay spare = SparedFromDecay::kNone;
  double clip = 5;
  Schedule schedule = Schedule::kPoly;
  double power = 2;
  std::vector<double> milestones;
  double gamma = 0.1;
  double warmup_epochs = 0;
  int64_t warmup_steps = 0;
};

struct LayoutSettings {
  int64_t head_ranks = 0;
  int64_t head_nodes = 0;
  int64_t wave = 0;
};

}  // namespace throng
