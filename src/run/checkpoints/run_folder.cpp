#include "run/checkpoints/run_folder.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <set>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "run/logs/metrics_log.hpp"
#include "run/logs/summary_file.hpp"
#include "weights/model_file.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;

constexpr const char* kResolvedDeck = "resolved.toml";

void refuse_foreign_files(const Path& folder) {
  if (fs::exists(folder / kResolvedDeck) || !list_checkpoints(folder).empty()) return;
  for (const Path& file : {folder / kMetricsFile, folder / kSummaryFile, folder / kChangesFile}) {
    if (!fs::exists(file) || fs::is_empty(file)) continue;
    throw InputError(
        "{} is not from a run that can be resumed, and would be overwritten. Move it, or choose another `output`.",
        file.string());
  }
}

/// A folder that holds step 0 alone begins anew, which removes that checkpoint.
void refuse_start_from_own_start(const Deck& deck) {
  const std::vector<Path> checkpoints = list_checkpoints(deck.output);
  if (checkpoints.empty() || checkpoint_step(checkpoints.front()) != 0) return;
  for (const auto& [key, named] :
       {std::pair("backbone.init", deck.backbone.init), std::pair("head.init", deck.head.init)}) {
    std::error_code absent;
    if (fs::equivalent(named, deck.output, absent) || fs::equivalent(named, checkpoints.front(), absent)) {
      deck.refuse(key, "is in this run's own folder, where the run would replace it. Give another `output`.");
    }
  }
}

void remove_unfinished_checkpoints(const Path& folder) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    const Path whole = Path(entry.path()).replace_extension();
    if (checkpoint_step(whole) >= 0 && entry.path() == partial_path(whole)) fs::remove(entry.path());
  }
}

/// The ranks try the same checkpoints even where their hosts' caches of the folder differ.
std::vector<int64_t> agreed_steps(const Path& folder, const Communicator& world) {
  std::vector<int64_t> steps;
  world.agree_on_root([&] {
    for (const Path& path : list_checkpoints(folder)) steps.push_back(checkpoint_step(path));
    std::erase(steps, 0);
  });
  steps.resize(world.all_reduce<int64_t>(std::ssize(steps), Reduction::kMax));
  world.broadcast(host_buffer(steps));
  return steps;
}

}  // namespace

RunFolder::RunFolder(const Deck& deck, DataIdentity data, const Communicator& world, IoQueue& io, bool accept_changes)
    : deck_(deck),
      data_(std::move(data)),
      folder_(deck.output),
      world_(world),
      writers_(world.duplicate()),
      io_(io),
      accept_changes_(accept_changes) {
  world.agree_on_root([&] {
    require_valid_hints(deck.checkpoint.hint_words(), "checkpoint.hints");
    require_writable_folder(folder_, "the run folder");
    refuse_foreign_files(folder_);
    refuse_start_from_own_start(deck);
    lock_.emplace(folder_);
    remove_unfinished_checkpoints(folder_);
  });
  // One rank speaks for its node, since files are created in one folder one at a time.
  const bool is_first_on_node = world.node().is_root();
  world.agree([&] {
    if (is_first_on_node) require_writable_folder(folder_, "the run folder");
  });
  watchdog_.emplace(deck.watchdog, world, folder_ / "heartbeats");
}

void RunFolder::require_same_run(const CheckpointReader& checkpoint) {
  changes_ = changes_since(checkpoint, deck_, data_);
  if (changes_.empty()) return;
  std::vector<std::string> changes;
  changes.reserve(changes_.size());
  for (const RunChange& change : changes_) changes.push_back(change.sentence);
  if (!accept_changes_) {
    throw InputError(
        "{} belongs to another run:\n  {}\nUndo that to resume it, choose another `output` to start a new run, or pass "
        "--accept-changes to go on from it as you now ask.",
        checkpoint.path().string(), fmt::join(changes, "\n  "));
  }
  const int64_t step = checkpoint.header().at("step");
  const int64_t total_steps = data_.images / deck_.train.batch * deck_.train.epochs;
  if (checkpoint.header().at("data").at("fingerprint") != data_.fingerprint && step >= total_steps) {
    deck_.refuse("train.epochs",
                 fmt::format("gives {} steps on the new data, and the run is at step {}, so it would learn "
                             "nothing of it. Raise the key, or start a new run with backbone.init and head.init.",
                             total_steps, step));
  }
  log_warning("resuming {} with accepted changes:\n  {}", checkpoint.path().string(), fmt::join(changes, "\n  "));
}

// One failure proves nothing: a file system may fail for a moment, or on one host. Rolling the run back for that would
// throw away good work.
std::string RunFolder::prove_damage(const Path& path, const AgreedError& failure) const {
  std::string damage;
  world_.agree_on_root([&] { damage = find_damage(path).value_or(""); });
  damage = world_.broadcast(damage);
  if (!damage.empty()) return damage;
  throw AgreedError(fmt::format("{}\nRead again on rank 0, {} is whole, so the run stays as it is. If that was a read "
                                "error, check the host's file system; the same command then resumes.",
                                failure.what(), path.string()),
                    failure.status());
}

std::optional<std::string> RunFolder::try_to_resume(const Path& path, const Restore& restore) {
  std::optional<CheckpointReader> checkpoint;
  try {
    world_.agree([&] { checkpoint.emplace(path); });
  } catch (const AgreedError& failure) {
    checkpoint.reset();
    return prove_damage(path, failure);
  }
  world_.agree_on_root([&] { require_same_run(*checkpoint); });
  const Stopwatch clock;
  try {
    restore(*checkpoint);
  } catch (const AgreedError& failure) {
    checkpoint.reset();
    return prove_damage(path, failure);
  }
  resumed_from_ = checkpoint->header().at("step");
  log_info("Resumed from {} in {:.2f} s.", path.string(), clock.seconds());
  world_.agree_on_root([&] { best_->resume(checkpoint->header(), stored_deck(*checkpoint).validation); });
  return std::nullopt;
}

int64_t RunFolder::resume(const Restore& restore, Yardstick yardstick) {
  if (world_.is_root()) best_.emplace(folder_, std::move(yardstick));
  const std::vector<int64_t> steps = agreed_steps(folder_, world_);
  std::vector<std::string> faults;
  for (const int64_t step : steps) {
    const std::optional<std::string> fault = try_to_resume(checkpoint_path(folder_, step), restore);
    if (!fault) break;
    faults.push_back(*fault);
  }
  if (!steps.empty() && faults.size() == steps.size()) {
    throw AgreedError(fmt::format("no checkpoint in {} can be resumed:\n  {}\nPut back a whole one, or choose another "
                                  "`output` to start a new run.",
                                  folder_.string(), fmt::join(faults, "\n  ")),
                      ExitStatus::kBadInput);
  }
  world_.agree_on_root([&] {
    // Out of the way of the newest, which is what a run folder stands for, but not lost.
    for (size_t i = 0; i < faults.size(); ++i) {
      const Path damaged = checkpoint_path(folder_, steps[i]);
      fs::rename(damaged, damaged.string() + ".damaged");
      log_warning("{}\nFalling back to step {}; the file is now {}.damaged.", faults[i], resumed_from_,
                  damaged.string());
    }
    best_->link();
    if (steps.empty()) fs::remove(checkpoint_path(folder_, 0));
    record_changes(folder_, resumed_from_, changes_);
    write_file(folder_ / kResolvedDeck, resolved_toml(deck_));
  });
  has_changed_ = world_.all_reduce(changes_.empty() ? 0 : 1, Reduction::kMax) > 0;
  return resumed_from_;
}

void RunFolder::describe_run(nlohmann::json& header, int64_t step) const {
  const int64_t steps_per_epoch = std::max<int64_t>(1, data_.images / deck_.train.batch);
  header["step"] = step;
  header["cursor"] = {{"epoch", step / steps_per_epoch}, {"samples", step % steps_per_epoch * deck_.train.batch}};
  header["deck"] = resolved_toml(deck_);
  header["data"] = {{"fingerprint", data_.fingerprint}, {"images", data_.images}, {"classes", data_.classes}};
  if (!data_.teacher.empty()) header["teacher"] = data_.teacher;
  if (best_) best_->write(header, step);
}

Path RunFolder::save(int64_t step, const Write& write, bool is_last) {
  collect_save(/*wait=*/true);
  if (world_.is_root() && !fs::is_directory(folder_)) {
    throw Error("the run folder {} has gone. If it was moved, name its new place as `output` to resume.",
                folder_.string());
  }
  const char* const phase = current_activity().phase;
  enter_phase("checkpoint");
  Path path = checkpoint_path(folder_, step);
  const auto writer = std::make_shared<CheckpointWriter>(writers_, path, deck_.checkpoint.hint_words(), &io_);
  nlohmann::json header = nlohmann::json::object();
  write(*writer, header);
  describe_run(header, step);
  // This may run while training goes on, so it takes its own copy of what training changes.
  saver_.start(*writer, [this, writer, header = std::move(header), ranking = best_, step, is_last] {
    if (writers_.is_root()) {
      lock_->require_held();
      if (fs::exists(folder_ / kMetricsFile)) sync_to_disk(folder_ / kMetricsFile);
    }
    writer->commit(header);
    if (!writers_.is_root()) return;
    lock_->require_held();
    if (ranking->is_best(step)) ranking->link();
    remove_old_checkpoints(*ranking, is_last ? 1 : 2);
  });
  enter_phase(phase);
  return path;
}

std::optional<double> RunFolder::collect_save(bool wait) {
  if (!wait) return saver_.collect(wait);
  const char* const phase = current_activity().phase;
  enter_phase("checkpoint");
  const std::optional<double> seconds = saver_.collect(wait);
  enter_phase(phase);
  return seconds;
}

std::string RunFolder::set_aside_diverged(int64_t first_step) {
  collect_save(/*wait=*/true);
  std::string said;
  world_.agree_on_root([&] {
    for (const Path& path : list_checkpoints(folder_)) {
      if (checkpoint_step(path) == 0) break;  // it is never resumed, and stays the run's start
      if (checkpoint_step(path) < first_step) {
        said += fmt::format("The last good checkpoint is {}.", path.string());
        return;
      }
      fs::rename(path, path.string() + ".diverged");
      said += fmt::format("{0} is now {0}.diverged. ", path.filename().string());
    }
    said += "There is no good checkpoint, so the run will start again.";
  });
  return world_.broadcast(said);
}

void RunFolder::remove_old_checkpoints(const BestCheckpoint& best, int64_t least_kept) const {
  const std::vector<Path> newest_first = list_checkpoints(folder_);
  if (deck_.checkpoint.keep == 0) return;
  const std::set<int64_t> kept = best.kept_steps();
  for (int64_t i = std::max(deck_.checkpoint.keep, least_kept); i < std::ssize(newest_first); ++i) {
    std::error_code error;
    if (!kept.contains(checkpoint_step(newest_first[i]))) fs::remove(newest_first[i], error);
    if (error) log_warning("cannot remove {}: {}.", newest_first[i].string(), error.message());
  }
}

}  // namespace throng
