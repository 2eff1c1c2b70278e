#include "run/logs/step_log.hpp"

namespace throng {

StepLog::StepLog(const Deck& deck, int64_t steps_per_epoch, Range steps, MetricsLog* metrics)
    : deck_(deck), steps_per_epoch_(steps_per_epoch), metrics_(metrics), progress_("train", steps.end, steps.begin) {}

void StepLog::record(int64_t step, double lr, const StepStatus& status, const StepTimes& times,
                     const nlohmann::json& extra, bool ends) {
  if (metrics_ == nullptr) return;
  since_line_.add(times);
  const double images_per_s = static_cast<double>(since_line_.steps * deck_.train.batch) / since_line_.seconds;
  progress_.update(step,
                   fmt::format("loss {:.3f}, {:.0f} images/s ({})", status.loss, images_per_s, since_line_.shares()));
  if (step % deck_.log.every_steps != 0 && !ends && extra.empty() && !status.skipped) return;

  nlohmann::json line{{"step", step},
                      {"epoch", static_cast<double>(step) / static_cast<double>(steps_per_epoch_)},
                      {"loss", status.loss},
                      {"lr", lr},
                      {"gradient_norm", status.gradient_norm},
                      {"skipped", status.skipped},
                      {"images_per_s", images_per_s},
                      {"seconds", since_line_.per_step()}};
  line.update(status.metrics);
  if (deck_.train.precision == Precision::kFloat16) line["loss_scale"] = status.loss_scale;
  if (!extra.empty()) line.update(extra);
  metrics_->append(line);
  since_line_ = {};
}

}  // namespace throng
