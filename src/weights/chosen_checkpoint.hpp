// Which checkpoint of a run, and which of its weights, a path stands for; and telling the user what else there is.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "core/files.hpp"

namespace throng {

class CheckpointReader;

/// A run with train.ema has both.
enum class WeightsKind { kTrained, kAveraged };
constexpr std::array kWeightsKinds{WeightsKind::kTrained, WeightsKind::kAveraged};

/// The link in a run folder to the checkpoint at which these weights scored best.
inline const char* best_link_name(WeightsKind kind) {
  return kind == WeightsKind::kTrained ? "best.h5" : "best-averaged.h5";
}

/// A JSON key's form for these weights: "best", or "best_averaged".
inline std::string key_for(const std::string& key, WeightsKind kind) {
  return kind == WeightsKind::kTrained ? key : key + "_averaged";
}

/// The ways to ask for averaged weights, for messages.
constexpr const char* kAveragedSettings = "--averaged (in a deck, backbone.init_averaged or distil.averaged)";

/// Whether `path` has the name of one of those links.
bool names_best_link(const Path& path);

/// "step 12", or "step 0, the start".
std::string describe_step(int64_t step);

struct CheckpointRequest {
  bool best = false;      ///< --best
  bool averaged = false;  ///< --averaged
};

struct ChosenCheckpoint {
  Path path;  ///< not one of the run's links, which a running job may move between two reads
  WeightsKind weights = WeightsKind::kTrained;
};

/// The checkpoint that `path` is, or a run folder's newest or best. best-averaged.h5 stands for the averaged weights.
/// Nothing for any other file, and an InputError with the cause where there is no such checkpoint.
/// For a run folder or a link it logs, once in a job, which step that is and whether a better one exists.
std::optional<ChosenCheckpoint> choose_checkpoint(const Path& path, CheckpointRequest request = {});

/// Refuses averaged weights where the checkpoint has none. Otherwise logs, once in a job, if it has some that are
/// passed over.
void check_weights_kind(const CheckpointReader& checkpoint, WeightsKind kind);

}  // namespace throng
