#include "run/checkpoints/best_checkpoint.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.hpp"
#include "core/log.hpp"
#include "io/checkpoint_file.hpp"
#include "run/validation/set_identity.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEarlierBestPrefix = "earlier-best-";

/// The step of the checkpoint that `link` points to, and -1 if it is not such a link.
int64_t linked_step(const Path& link) { return fs::is_symlink(link) ? checkpoint_step(fs::read_symlink(link)) : -1; }

/// Replaces one of our links in a single step, so that no kill leaves it missing. A user's file of that name stays.
void point(const Path& link, const Path& checkpoint) {
  std::error_code error;
  if (fs::exists(fs::symlink_status(link)) && linked_step(link) < 0) {
    error = std::make_error_code(std::errc::file_exists);
  } else {
    const Path fresh = partial_path(link);
    if (linked_step(fresh) >= 0) fs::remove(fresh);
    fs::create_symlink(checkpoint.filename(), fresh, error);
    if (!error) fs::rename(fresh, link, error);
  }
  if (error) log_warning("{} cannot point to {}: {}.", link.string(), checkpoint.string(), error.message());
}

/// A copy of a run folder may have made a file of one of our links, which would then stay behind as the run goes on.
/// It is removed if the checkpoint of which it is a copy is there too.
void remove_if_copy(const Path& link) {
  if (fs::is_symlink(link) || !fs::is_regular_file(link)) return;
  try {
    const nlohmann::json header = CheckpointReader(link).header();
    const CheckpointReader original(checkpoint_path(link.parent_path(), header.at("step")));
    if (original.header() != header) return;
    original.verify_all();
  } catch (const Error&) {
    return;
  }
  fs::remove(link);
}

/// The first release recorded only the sets' paths, in the deck.
std::vector<std::string> stored_terms(const nlohmann::json& best, const ValidationSettings& before) {
  std::vector<std::string> terms = best.value("sets", std::vector<std::string>());
  if (!best.contains("sets")) terms = identify_sets(before);
  std::ranges::sort(terms);
  return terms;
}

}  // namespace

double Yardstick::score(const Measures& measures) const {
  if (terms.empty()) return NAN;
  double sum = 0;
  for (const std::string& term : terms) sum += measures.contains(term) ? measures.at(term) : NAN;
  return sum / static_cast<double>(terms.size());
}

BestCheckpoint::BestCheckpoint(Path folder, Yardstick yardstick)
    : folder_(std::move(folder)), yardstick_(std::move(yardstick)) {}

void BestCheckpoint::resume(const nlohmann::json& header, const ValidationSettings& before) {
  const bool is_same = yardstick_.terms == stored_terms(header.at("best"), before);
  const auto stored = [&](const std::string& key) -> std::optional<Scoring> {
    if (!header.contains(key) || !header[key].at("score").is_number()) return std::nullopt;
    return Scoring{header[key].at("step"), header[key].at("score"),
                   header.value("measures", nlohmann::json::object()).value(key, Measures())};
  };

  bool has_lost_the_best = false;
  for (const WeightsKind kind : kWeightsKinds) {
    remove_if_copy(folder_ / best_link_name(kind));
    Standing& standing = standing_of(kind);
    const auto earlier = [&](const char* key) {
      std::vector<Scoring> scorings;
      for (const nlohmann::json& one : header.value(key_for(key, kind), nlohmann::json::array())) {
        scorings.push_back({one.at("step"), NAN, one.at("measures")});
      }
      return scorings;
    };
    standing.earlier_starts = earlier("earlier_starts");
    standing.earlier_winners = earlier("earlier_winners");
    const std::optional<Scoring> start = stored(key_for("start", kind));
    const std::optional<Scoring> winner = stored(key_for("best", kind));
    const bool is_ranked = kind == WeightsKind::kTrained || yardstick_.has_average;
    if (is_same && is_ranked) {
      standing.start = start;
      for (const std::optional<Scoring>& candidate : {start, winner}) {
        if (candidate && fs::exists(checkpoint_path(folder_, candidate->step))) standing.offer(*candidate);
      }
    } else if (winner) {
      if (start) standing.earlier_starts.push_back(*start);
      standing.earlier_winners.push_back(*winner);
      keep_earlier_winner(*winner, kind, before);
    }
    if (!is_ranked) continue;
    rank_earlier(standing);
    if (winner && is_same && !fs::exists(checkpoint_path(folder_, winner->step))) {
      log_warning(
          "the checkpoint of step {}, which had the best score ({:.4f}), is gone. {} goes to the best that is left.",
          winner->step, winner->score, best_link_name(kind));
      has_lost_the_best = true;
    }
  }
  const bool ranks_anew = !is_same || has_lost_the_best;
  wants_resumed_score_ = ranks_anew && !yardstick_.terms.empty();
  compared_since_ = ranks_anew ? header.at("step").get<int64_t>() : header.at("best").value("since", int64_t{0});
}

void BestCheckpoint::rank_earlier(Standing& standing) const {
  for (const std::vector<Scoring>* scorings : {&standing.earlier_starts, &standing.earlier_winners}) {
    for (Scoring scoring : *scorings) {
      scoring.score = yardstick_.score(scoring.measures);
      if (!std::isfinite(scoring.score)) continue;
      if (scorings == &standing.earlier_starts && !standing.start) standing.start = scoring;
      if (fs::exists(checkpoint_path(folder_, scoring.step))) standing.offer(scoring);
    }
  }
}

void BestCheckpoint::keep_earlier_winner(const Scoring& winner, WeightsKind kind,
                                         const ValidationSettings& before) const {
  const Path checkpoint = checkpoint_path(folder_, winner.step);
  const Path link = folder_ / fmt::format("{}{:08}.h5", kEarlierBestPrefix, winner.step);
  if (fs::exists(checkpoint)) point(link, checkpoint);
  if (kind == WeightsKind::kAveraged) {
    if (!fs::exists(link)) return;
    return log_info("The best averaged weights so far, of step {}, are kept until you remove {}.", winner.step,
                    link.string());
  }
  const bool is_by_metric = before.best_by != yardstick_.best_by && !yardstick_.terms.empty();
  log_warning(
      "{} changed, so the best score so far ({:.4f}, at step {}) no longer counts.{}",
      is_by_metric ? "validation.best_by has" : "the validation sets have", winner.score, winner.step,
      fs::exists(link) ? fmt::format(" That step's checkpoint is kept until you remove {}.", link.string()) : "");
}

bool BestCheckpoint::Standing::offer(const Scoring& scoring) {
  if (!std::isfinite(scoring.score) || (best && scoring.score <= best->score)) return false;
  best = scoring;
  return true;
}

bool BestCheckpoint::offer(WeightsKind kind, int64_t step, const Measures& measures, bool may_be_start) {
  Standing& standing = standing_of(kind);
  const Scoring scoring{step, yardstick_.score(measures), measures};
  standing.latest = scoring;
  if (may_be_start && !standing.start && std::isfinite(scoring.score)) standing.start = scoring;
  return standing.offer(scoring);
}

bool BestCheckpoint::is_best(int64_t step) const {
  return std::ranges::any_of(standings_, [&](const Standing& one) { return one.best && one.best->step == step; });
}

nlohmann::json BestCheckpoint::describe(WeightsKind kind) const {
  const std::optional<Scoring>& best = standing_of(kind).best;
  if (!best) return nullptr;
  return {{"step", best->step}, {"score", best->score}, {"by", yardstick_.name}};
}

nlohmann::json BestCheckpoint::summarise(WeightsKind kind, int64_t last_step) const {
  nlohmann::json best = describe(kind);
  if (best.is_null()) return best;
  best["checkpoint"] = checkpoint_path(folder_, best.at("step")).string();
  const std::optional<Scoring>& start = standing_of(WeightsKind::kTrained).start;
  if (!start) return best;
  best.update({{"start_step", start->step}, {"start_score", start->score}});
  if (last_step > start->step) best["beat_start"] = best.at("score").get<double>() > start->score;
  return best;
}

void BestCheckpoint::write(nlohmann::json& header, int64_t step) const {
  header["best"] = {{"step", 0}, {"score", nullptr}, {"sets", yardstick_.terms}, {"since", compared_since_}};
  const auto add = [&](const std::string& key, const std::optional<Scoring>& scoring) {
    if (!scoring) return;
    header[key]["step"] = scoring->step;
    header[key]["score"] = scoring->score;
    header[key]["by"] = yardstick_.name;
    header["measures"][key] = scoring->measures;
  };
  for (const WeightsKind kind : kWeightsKinds) {
    const Standing& standing = standing_of(kind);
    add(key_for("start", kind), standing.start);
    add(key_for("best", kind), standing.best);
    for (const auto& [key, scorings] : {std::pair("earlier_starts", &standing.earlier_starts),
                                        std::pair("earlier_winners", &standing.earlier_winners)}) {
      for (const Scoring& one : *scorings)
        header[key_for(key, kind)].push_back({{"step", one.step}, {"measures", one.measures}});
    }
    if (standing.latest && standing.latest->step == step) header[key_for("score", kind)] = standing.latest->score;
  }
}

void BestCheckpoint::link() const {
  for (const WeightsKind kind : kWeightsKinds) {
    const Path link = folder_ / best_link_name(kind);
    if (const std::optional<Scoring>& best = standing_of(kind).best) {
      point(link, checkpoint_path(folder_, best->step));
    } else if (linked_step(link) >= 0) {
      fs::remove(link);
    }
  }
}

std::set<int64_t> BestCheckpoint::kept_steps() const {
  std::set<int64_t> steps{0};
  for (const Standing& standing : standings_) {
    if (standing.start) steps.insert(standing.start->step);
    if (standing.best) steps.insert(standing.best->step);
  }
  for (const auto& entry : fs::directory_iterator(folder_)) {
    if (entry.path().filename().string().starts_with(kEarlierBestPrefix)) steps.insert(linked_step(entry.path()));
  }
  return steps;
}

}  // namespace throng
