// The backbone's arrays in a checkpoint, all in PyTorch's shapes and order:
//   backbone/NAME            each entry of the state dict
//   optimizer/MOMENT/NAME    for each trained one; see moment_names()
//   optimizer/updates        how many steps were not skipped
#pragma once

#include "io/checkpoint_writer.hpp"
#include "tower/optimiser.hpp"

namespace throng {

/// Adds the backbone's arrays to `writer`. The backbone's `ranks` hold equal copies, so each gives an equal share of
/// the bytes. A rank without a backbone passes null for `parameters` and `optimiser`.
void add_backbone(CheckpointWriter& writer, const Network& network, OptimizerKind kind, int ranks,
                  const Parameters* parameters, const Optimiser* optimiser);

/// The size of those arrays together.
int64_t stored_backbone_bytes(const Network& network, OptimizerKind kind);

void read_backbone(const CheckpointReader& checkpoint, OptimizerKind kind, Parameters& parameters,
                   Optimiser& optimiser);

/// The network of the checkpoint's deck, with its weights.
Model read_stored_model(const CheckpointReader& checkpoint);

}  // namespace throng
