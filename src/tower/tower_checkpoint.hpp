// A tower's arrays in a checkpoint, all in PyTorch's shapes and order:
//   backbone/NAME            each entry of the state dict
//   backbone_average/NAME    under train.ema, the average of each but the counters
//   optimizer/MOMENT/NAME    for each trained one; see moment_names()
//   optimizer/updates        how many steps were not skipped
//   backbone_definition      an exported tower's graphs, as the bytes of a .pt2 without its parameters
// The header's "late_starts" has those of Optimiser::late_starts() that are not 0, by name.
#pragma once

#include "io/checkpoint_writer.hpp"
#include "optim/optimiser.hpp"
#include "optim/weight_average.hpp"
#include "tower/tower.hpp"

namespace throng {

/// What training keeps for a tower. All are null on a rank that has none.
struct TowerState {
  Parameters* parameters = nullptr;
  Optimiser* optimiser = nullptr;
  WeightAverage* average = nullptr;  ///< null without train.ema too
};

/// Adds the tower's arrays to `writer`. The first `ranks` ranks hold equal copies, so each writes an equal share of the
/// bytes. A rank without a tower must name the arrays too.
void save_tower(CheckpointWriter& writer, nlohmann::json& header, const TowerSpec& tower, const Deck& deck, int ranks,
                const TowerState& state);

/// The size of those arrays together.
int64_t stored_tower_bytes(const TowerSpec& tower, const Deck& deck);

/// An entry that was locked gets new moments, and an average that the checkpoint lacks has yet to begin.
void restore_tower(const CheckpointReader& checkpoint, OptimizerKind kind, const TowerState& state);

/// Empty for a native tower.
std::string stored_definition(const CheckpointReader& checkpoint);

/// The state dict alone, in host memory.
Weights read_stored_weights(const CheckpointReader& checkpoint, const std::vector<Entry>& entries);

/// Whether the run had train.ema.
bool has_averaged_weights(const CheckpointReader& checkpoint);
/// The state dict with the averages of train.ema in it. The checkpoint must have them.
Weights read_averaged_weights(const CheckpointReader& checkpoint, const std::vector<Entry>& entries);

}  // namespace throng
