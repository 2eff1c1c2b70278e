#include "run/validation/score_rule.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "run/validation/set_identity.hpp"

namespace throng {
namespace {

std::string without_case(const std::string& text) { return composed(lower_case(trim(text))); }

/// For each set, the metric that `wanted` means there, or nothing. `spelling` is applied to both sides.
template <class Spelling>
std::vector<std::string> metrics_named(const std::string& wanted, const std::vector<ScoredSet>& sets,
                                       Spelling spelling) {
  const std::string word = spelling(wanted);
  std::vector<std::string> chosen(sets.size());
  for (size_t i = 0; i < sets.size(); ++i) {
    for (const std::string& metric : sets[i].metrics) {
      if (word == spelling(metric) || word == spelling(sets[i].name + "/" + metric)) chosen[i] = metric;
    }
  }
  return chosen;
}

bool names_any(const std::vector<std::string>& chosen) {
  return std::ranges::any_of(chosen, [](const std::string& metric) { return !metric.empty(); });
}

std::vector<std::string> choose_metrics(const Deck& deck, const std::vector<ScoredSet>& sets) {
  const std::string& wanted = deck.validation.best_by;
  std::vector<std::string> chosen;
  if (trim(wanted).empty() || sets.empty()) {
    for (const ScoredSet& set : sets) chosen.push_back(set.metrics.front());
    return chosen;
  }
  // Two sets' names may differ in case alone, so the exact spelling goes first.
  chosen = metrics_named(wanted, sets, [](const std::string& text) { return text; });
  if (!names_any(chosen)) chosen = metrics_named(wanted, sets, without_case);
  if (names_any(chosen)) return chosen;
  std::string choices;
  for (const ScoredSet& set : sets) choices += fmt::format("\n  {}: {}", set.name, fmt::join(set.metrics, ", "));
  deck.refuse(
      "validation.best_by",
      fmt::format("is no score that the validation sets give. They give:{}\nName one, as \"{}\", or one set's, as "
                  "\"{}/{}\". \"\" takes the mean of each set's first.",
                  choices, sets[0].metrics[0], sets[0].name, sets[0].metrics[0]));
}

/// NaN for a set whose embeddings were not finite, which has null in place of its metrics.
double metric_value(const nlohmann::json& scores, const std::string& set, const std::string& metric) {
  const nlohmann::json& metrics = scores.at(set);
  return metrics.contains(metric) && metrics[metric].is_number() ? metrics[metric].get<double>() : NAN;
}

}  // namespace

ScoreRule::ScoreRule(const Deck& deck, std::vector<ScoredSet> sets, bool has_average)
    : sets_(std::move(sets)),
      identities_(identify_sets(deck.validation)),
      chosen_(choose_metrics(deck, sets_)),
      yardstick_{.best_by = deck.validation.best_by, .has_average = has_average} {
  require(identities_.size() == sets_.size(), "every validation set must have an identity");
  std::vector<std::string> metrics;
  for (size_t i = 0; i < sets_.size(); ++i) {
    if (chosen_[i].empty()) continue;
    yardstick_.terms.push_back(term(i, chosen_[i]));
    if (std::ranges::count(metrics, chosen_[i]) == 0) metrics.push_back(chosen_[i]);
    const auto gives_it = [&](const ScoredSet& set) { return std::ranges::count(set.metrics, chosen_[i]) > 0; };
    yardstick_.name = std::ranges::count_if(sets_, gives_it) > 1 ? sets_[i].name + "/" + chosen_[i] : chosen_[i];
  }
  if (yardstick_.terms.size() > 1) yardstick_.name = fmt::format("mean {}", fmt::join(metrics, " and "));
  std::ranges::sort(yardstick_.terms);
}

// A set's identity alone stands for its headline, as in the checkpoints from before there was a choice.
std::string ScoreRule::term(size_t set, const std::string& metric) const {
  return metric == sets_[set].metrics.front() ? identities_[set] : metric + " of " + identities_[set];
}

Measures ScoreRule::measures(const nlohmann::json& scores) const {
  Measures measures;
  for (size_t i = 0; i < sets_.size(); ++i) {
    for (const std::string& metric : sets_[i].metrics) {
      const double value = metric_value(scores, sets_[i].name, metric);
      if (std::isfinite(value)) measures[term(i, metric)] = value;
    }
  }
  return measures;
}

std::string ScoreRule::describe(const nlohmann::json& scores) const {
  std::vector<std::string> parts;
  for (size_t i = 0; i < sets_.size(); ++i) {
    const ScoredSet& set = sets_[i];
    std::vector<std::string> shown = set.metrics;
    shown.resize(set.logged);
    if (!chosen_[i].empty() && std::ranges::count(shown, chosen_[i]) == 0) shown = {chosen_[i]};
    for (const std::string& metric : shown) {
      parts.push_back(fmt::format("{} {} {:.4f}", set.name, metric, metric_value(scores, set.name, metric)));
    }
  }
  const bool is_mean = yardstick_.terms.size() > 1;
  return fmt::format("{}{}", fmt::join(parts, ", "),
                     is_mean ? fmt::format("; {} {:.4f}", yardstick_.name, yardstick_.score(measures(scores))) : "");
}

std::string ScoreRule::explain() const {
  std::vector<std::string> parts;
  for (size_t i = 0; i < sets_.size(); ++i) {
    if (!chosen_[i].empty()) parts.push_back(fmt::format("the {} of {}", chosen_[i], sets_[i].name));
  }
  return fmt::format("{}{}", parts.size() > 1 ? "the mean of " : "", fmt::join(parts, " and "));
}

}  // namespace throng
