#include "weights/chosen_checkpoint.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "core/log.hpp"
#include "io/checkpoint_file.hpp"
#include "tower/tower_checkpoint.hpp"
#include "weights/model_file.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;

/// A job reads one model several times: for its keys, its graph, its weights and its centres.
void log_once_about(const Path& checkpoint, std::string_view topic, const std::string& line) {
  static std::set<std::string> said;
  if (said.insert(fmt::format("{} {}", topic, real_path(checkpoint))).second) log_line(line);
}

Path target_of(const Path& path) { return fs::is_symlink(path) ? path.parent_path() / fs::read_symlink(path) : path; }

/// A header's `step`, `score` and `by` of the best checkpoint, or an empty object.
nlohmann::json recorded_best(const nlohmann::json& header, WeightsKind kind) {
  const nlohmann::json best = header.value(key_for("best", kind), nlohmann::json::object());
  return best.value("score", nlohmann::json()).is_number() ? best : nlohmann::json::object();
}

std::string why_link_is_missing(const Path& link, WeightsKind kind) {
  const Path folder = folder_of(link);
  if (fs::is_symlink(link)) {
    return fmt::format(
        "it points to {}, which was removed or set aside. Name another checkpoint, or resume the run, "
        "which links the best that is left.",
        fs::read_symlink(link).string());
  }
  if (!fs::is_directory(folder))
    return fmt::format("there is no folder {}. Name the `output` of a run.", folder.string());
  const std::vector<Path> checkpoints = list_checkpoints(folder);
  if (checkpoints.empty()) return "the folder holds no checkpoint. Name the `output` of a run that has written one.";
  const CheckpointReader newest(checkpoints.front());
  if (kind == WeightsKind::kAveraged && !has_averaged_weights(newest)) {
    return "the run kept no average of its weights. Train with train.ema, or take the trained weights.";
  }
  if (!stored_deck(newest).validation.any()) {
    return fmt::format(
        "the run has no validation set, so no checkpoint was scored. Name {} alone for the newest, or run "
        "`throng train` again with a set such as validation.retrieval.",
        folder.string());
  }
  const nlohmann::json best = recorded_best(newest.header(), kind);
  if (best.empty()) {
    return fmt::format(
        "no checkpoint has been scored yet. Let the run reach a validation, or name {} alone for the newest.",
        folder.string());
  }
  return fmt::format(
      "the link was lost in a copy, or removed with the validation sets. It pointed to {}: name that file.",
      checkpoint_path(folder, best.at("step")).string());
}

/// What a run's newest checkpoint records of the scores, as far as the folder's links bear it out.
class RunScores {
 public:
  explicit RunScores(const Path& newest) : folder_(folder_of(newest)), newest_step_(checkpoint_step(newest)) {
    try {
      header_ = CheckpointReader(newest).header();
    } catch (const Error&) {
      header_ = nlohmann::json::object();  // the best may be wanted just because the newest is damaged
    }
  }

  /// The line for a command that takes these weights of `step`.
  std::string describe(int64_t step, WeightsKind kind) const {
    const bool is_average = kind == WeightsKind::kAveraged;
    const int64_t best = best_step(kind);
    const std::optional<double> score = score_at(step, kind);
    std::string line = fmt::format("{}: taking {}{}", folder_.string(), is_average ? "the averaged weights of " : "",
                                   describe_step(step));
    if (step == newest_step_) line += ", the newest";
    if (step == best) line += step == newest_step_ || step == 0 ? " and the best" : ", the best";
    line += in_brackets(score) + ".";
    if (step != newest_step_) line += fmt::format(" The newest is step {}.", newest_step_);
    if (best < 0) return line + " No validation score says whether another is better.";

    const std::optional<double> best_score = score_at(best, kind);
    if (step != best && score && score == best_score) {
      line += " No other scored better.";
    } else if (step != best) {
      line += offer(score && best_score ? "A better one is" : "The best in validation is", kind);
    }
    const WeightsKind other = is_average ? WeightsKind::kTrained : WeightsKind::kAveraged;
    if (best_score && score_at(best_step(other), other) > best_score) {
      line += offer(fmt::format("The {} weights scored higher, at", is_average ? "trained" : "averaged"), other);
    }
    return line;
  }

 private:
  /// Negative if there is no link, or it leads nowhere.
  int64_t best_step(WeightsKind kind) const {
    const Path link = folder_ / best_link_name(kind);
    if (!fs::exists(link)) return -1;
    if (fs::is_symlink(link)) return checkpoint_step(target_of(link));
    return recorded_best(header_, kind).value("step", int64_t{-1});  // a copy has made a file of the link
  }

  std::optional<double> score_at(int64_t step, WeightsKind kind) const {
    const nlohmann::json best = recorded_best(header_, kind);
    // They differ if a job has ranked the checkpoints anew, and not yet written one.
    if (best.empty() || best.at("step") != best_step(kind)) return std::nullopt;
    if (best.at("step") == step) return best.at("score").get<double>();
    const nlohmann::json score = header_.value(key_for("score", kind), nlohmann::json());
    return step == newest_step_ && score.is_number() ? std::optional(score.get<double>()) : std::nullopt;
  }

  std::string in_brackets(std::optional<double> score) const {
    if (!score) return "";
    return fmt::format(" ({} {:.4f})", recorded_best(header_, WeightsKind::kTrained).value("by", "score"), *score);
  }

  std::string offer(std::string_view opening, WeightsKind kind) const {
    const int64_t step = best_step(kind);
    return fmt::format(" {} {}{}: name {}, or add {} to --model.", opening, describe_step(step),
                       in_brackets(score_at(step, kind)), (folder_ / best_link_name(kind)).string(),
                       kind == WeightsKind::kTrained ? "--best" : "--best --averaged");
  }

  Path folder_;
  int64_t newest_step_;
  nlohmann::json header_;
};

void announce(const ChosenCheckpoint& chosen) {
  const std::vector<Path> checkpoints = list_checkpoints(folder_of(chosen.path));
  if (checkpoints.empty()) return;  // a best.h5 that was copied out of its run
  if (chosen.weights == WeightsKind::kAveraged) check_weights_kind(CheckpointReader(chosen.path), chosen.weights);
  int64_t step = checkpoint_step(chosen.path);
  if (step < 0) step = CheckpointReader(chosen.path).header().at("step");
  log_once_about(chosen.path, "step", RunScores(checkpoints.front()).describe(step, chosen.weights));
}

/// `link` has one of the links' names.
std::optional<ChosenCheckpoint> choose_linked(const Path& link, WeightsKind asked) {
  const bool names_average = link.filename() == best_link_name(WeightsKind::kAveraged);
  if (!fs::exists(link)) {
    throw InputError("{} does not exist: {}", link.string(),
                     why_link_is_missing(link, names_average ? WeightsKind::kAveraged : WeightsKind::kTrained));
  }
  if (!h5::File::is_hdf5(link)) return std::nullopt;
  ChosenCheckpoint chosen{target_of(link), names_average ? WeightsKind::kAveraged : asked};
  announce(chosen);
  return chosen;
}

}  // namespace

bool names_best_link(const Path& path) {
  return std::ranges::any_of(kWeightsKinds, [&](WeightsKind kind) { return path.filename() == best_link_name(kind); });
}

std::string describe_step(int64_t step) { return fmt::format("step {}{}", step, step == 0 ? ", the start" : ""); }

std::optional<ChosenCheckpoint> choose_checkpoint(const Path& path, CheckpointRequest request) {
  const WeightsKind kind = request.averaged ? WeightsKind::kAveraged : WeightsKind::kTrained;
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  if (!is_folder && names_best_link(path)) {
    const bool wants_best_average = request.best && request.averaged;
    return choose_linked(wants_best_average ? path.parent_path() / best_link_name(kind) : path, kind);
  }
  if (!fs::exists(path, ignored)) {
    throw InputError(
        "the model {} does not exist. Name a checkpoint, a run folder, a weights file, or the .pt2 that throng-import "
        "makes of a PyTorch model.",
        path.string());
  }
  if (!is_folder) {
    if (request.best) {
      throw InputError(
          "--best picks one of a run's checkpoints, and {} is a file. Name the run folder, or leave it out.",
          path.string());
    }
    return h5::File::is_hdf5(path) ? std::optional(ChosenCheckpoint{path, kind}) : std::nullopt;
  }
  if (request.best) return choose_linked(path / best_link_name(kind), kind);
  const std::vector<Path> checkpoints = list_checkpoints(path);
  if (checkpoints.empty()) {
    throw InputError("the folder {} holds no checkpoint. Name the `output` of a run that has written one, or a file.",
                     path.string());
  }
  ChosenCheckpoint newest{checkpoints.front(), kind};
  announce(newest);
  return newest;
}

void check_weights_kind(const CheckpointReader& checkpoint, WeightsKind kind) {
  const std::string name = checkpoint.path().string();
  const bool has_average = has_averaged_weights(checkpoint);
  if (kind == WeightsKind::kAveraged && !has_average) {
    throw InputError(
        "{} holds no averaged weights, since it was trained without train.ema. Leave out {}, or train with train.ema = "
        "0.99, say.",
        name, kAveragedSettings);
  }
  // At step 0 the two are equal.
  if (kind == WeightsKind::kAveraged || !has_average || checkpoint.header().at("step") == 0) return;
  log_once_about(
      checkpoint.path(), "average",
      fmt::format("{} also holds the average of train.ema, which is not taken. {} takes it.", name, kAveragedSettings));
}

}  // namespace throng
