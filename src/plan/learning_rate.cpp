#include "plan/learning_rate.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace throng {

double learning_rate(const Deck& deck, int64_t steps_per_epoch, int64_t step) {
  const OptimizerSettings& optimizer = deck.optimizer;
  const auto epoch_steps = static_cast<double>(steps_per_epoch);
  const auto done = static_cast<double>(step - 1);
  const double warmup = std::round(optimizer.warmup_epochs * epoch_steps) + static_cast<double>(optimizer.warmup_steps);
  if (done < warmup) return optimizer.lr * (done + 1) / warmup;

  const double progress = (done - warmup) / (static_cast<double>(deck.train.epochs) * epoch_steps - warmup);
  switch (optimizer.schedule) {
    case Schedule::kPoly:
      return optimizer.lr * std::pow(1 - progress, optimizer.power);
    case Schedule::kCosine:
      return optimizer.lr * (1 + std::cos(std::numbers::pi * progress)) / 2;
    case Schedule::kStep: {
      const auto is_past = [&](double epoch) { return done >= std::round(epoch * epoch_steps); };
      return optimizer.lr * std::pow(optimizer.gamma, std::ranges::count_if(optimizer.milestones, is_past));
    }
    default:
      return optimizer.lr;
  }
}

}  // namespace throng
