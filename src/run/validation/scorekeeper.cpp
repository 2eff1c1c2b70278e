#include "run/validation/scorekeeper.hpp"

#include "core/log.hpp"

namespace throng {

Scorekeeper::Scorekeeper(const Deck& deck, Validation& validation, Trainer& trainer, RunFolder& folder,
                         const Communicator& world)
    : deck_(deck), validation_(validation), trainer_(trainer), folder_(folder), world_(world) {
  world.agree_on_root([&] { rule_.emplace(deck, validation.sets(), trainer.has_average()); });
}

bool Scorekeeper::begin(int64_t step) {
  const bool is_at_weights = step == 0 && starts_from_weights();
  if (!deck_.validation.any()) {
    if (is_at_weights) {
      log_warning("there is no validation set, so nothing will show whether this run gains on backbone.init. Set {}.",
                  deck_.is_contrastive()
                      ? "validation.captions to images and captions that it does not train on"
                      : "validation.retrieval or validation.pairs to images of classes that it does not train on");
    }
    return false;
  }
  if (rule_) log_info("The best checkpoint is chosen by {}.", rule_->explain());
  const bool is_wanted = is_at_weights || (rule_ && folder_.best().wants_resumed_score());
  if (world_.all_reduce(is_wanted ? 1 : 0, Reduction::kMax) > 0) baseline_step_ = step;
  return baseline_step_ == step;
}

std::optional<ScoredStep> Scorekeeper::score(int64_t step, const std::function<bool()>& must_stop) {
  const std::optional<ValidationScores> trained = validation_.score(must_stop);
  if (!trained) return std::nullopt;
  std::optional<ValidationScores> averaged;
  if (trainer_.has_average() && step == 0) {
    averaged = trained;  // an average begins as the weights themselves
  } else if (trainer_.has_average()) {
    trainer_.with_averaged_weights([&] { averaged = validation_.score(must_stop); });
    if (!averaged) return std::nullopt;
  }

  ScoredStep scored{.line = nlohmann::json::object(), .is_finite = trained->is_finite};
  world_.agree_on_root([&] {
    rank(WeightsKind::kTrained, step, trained->sets, scored);
    if (averaged) rank(WeightsKind::kAveraged, step, averaged->sets, scored);
  });
  scored.is_best = world_.all_reduce(scored.is_best ? 1 : 0, Reduction::kMax) > 0;
  if (!scored.is_finite) log_warning("the validation's embeddings are not finite, so the run may be diverging.");
  return scored;
}

void Scorekeeper::rank(WeightsKind kind, int64_t step, const nlohmann::json& scores, ScoredStep& scored) {
  const bool is_average = kind == WeightsKind::kAveraged;
  if (!is_average || step > 0) log_info("Step {}{}: {}", step, is_average ? ", averaged" : "", rule_->describe(scores));
  const Measures measures = rule_->measures(scores);
  BestCheckpoint& best = folder_.best();
  if (best.offer(kind, step, measures, /*may_be_start=*/step == baseline_step_ && starts_from_weights())) {
    scored.is_best = true;
  }
  scored.line[key_for("validation", kind)] = last_scores_[key_for("validation", kind)] = scores;
  scored.line[key_for("score", kind)] = rule_->yardstick().score(measures);
  scored.line[key_for("best", kind)] = best.describe(kind);
  if (step == baseline_step_ && step > 0) scored.line["ranked_anew"] = true;
}

nlohmann::json Scorekeeper::summarise(int64_t step) const {
  nlohmann::json summary = last_scores_;
  if (!rule_) return summary;
  for (const WeightsKind kind : kWeightsKinds) {
    const nlohmann::json best = folder_.best().summarise(kind, step);
    if (!best.is_null()) summary[key_for("best", kind)] = best;
  }
  return summary;
}

void Scorekeeper::warn_unless_gained(int64_t step) const {
  const nlohmann::json summary = summarise(step);
  const nlohmann::json best = summary.value("best", nlohmann::json::object());
  if (!best.contains("start_step")) return;
  const int64_t start_step = best["start_step"];
  const double start_score = best["start_score"];
  if (start_step > 0) {
    log_info(
        "backbone.init was not scored on these validation sets, so the run is held against its step {}. To compare "
        "it with backbone.init, score that with `throng verify`, or `throng embed` and `throng retrieve`.",
        start_step);
  }
  if (best.value("beat_start", true)) return;

  const std::string fact =
      fmt::format("never beat {}, {} {:.4f} at step {}", start_step == 0 ? "its start" : "that baseline",
                  rule_->yardstick().name, start_score, start_step);
  if (summary.value("best_averaged", nlohmann::json::object()).value("beat_start", false)) {
    log_warning("with its trained weights the run {}, but their average did. Take it with --best --averaged.", fact);
    return;
  }
  const int64_t since = folder_.best().compared_since();
  log_warning(
      "the run {}.{} {}", fact,
      since > start_step ? fmt::format(" Of the steps before {}, only the earlier best was compared.", since) : "",
      start_score >= 1
          ? "No score can be higher: validate on a harder set, or choose another validation.best_by."
          : fmt::format(
                "Try a lower optimizer.lr, {}{}more steps or more images. docs/fine-tuning.md has the signs to go by.",
                deck_.backbone.freeze_norm_stats ? "" : "backbone.freeze_norm_stats = true, ",
                deck_.has_head() && deck_.head.init == kRandomCentres ? "head.init = \"data\", " : ""));
}

}  // namespace throng
