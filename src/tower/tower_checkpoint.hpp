// A tower's arrays in a checkpoint, all in PyTorch's shapes and order:
//   backbone/NAME            each entry of the state dict
//   optimizer/MOMENT/NAME    for each trained one; see moment_names()
//   optimizer/updates        how many steps were not skipped
//   backbone_definition      an exported tower's graphs, as the bytes of a .pt2 without its parameters
#pragma once

#include "io/checkpoint_writer.hpp"
#include "optim/optimiser.hpp"
#include "tower/tower.hpp"

namespace throng {

/// Adds the tower's arrays to `writer`. The first `ranks` ranks hold equal copies, so each writes an equal share of the
/// bytes. A rank without a tower must name the arrays too, and passes null for `parameters` and `optimiser`.
void save_tower(CheckpointWriter& writer, const TowerSpec& tower, OptimizerKind kind, int ranks,
                const Parameters* parameters, const Optimiser* optimiser);

/// The size of those arrays together.
int64_t stored_tower_bytes(const TowerSpec& tower, OptimizerKind kind);

void restore_tower(const CheckpointReader& checkpoint, OptimizerKind kind, Parameters& parameters,
                   Optimiser& optimiser);

/// Empty for a native tower.
std::string stored_definition(const CheckpointReader& checkpoint);

/// The state dict alone, in host memory.
Weights read_stored_weights(const CheckpointReader& checkpoint, const std::vector<Entry>& entries);

}  // namespace throng
