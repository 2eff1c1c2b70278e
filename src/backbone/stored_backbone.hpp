// The backbone's arrays in a checkpoint, all in PyTorch's shapes and order:
//   backbone/NAME            each entry of the state dict
//   optimizer/MOMENT/NAME    for each trained one; see moment_names()
//   optimizer/updates        how many steps were not skipped
#pragma once

#include "backbone/optimiser.hpp"
#include "io/checkpoint_file.hpp"

namespace throng {

/// Collective. The rank that writes passes its parameters and optimiser, and all others null.
void write_backbone(CheckpointWriter& writer, const Network& network, OptimizerKind kind, const Parameters* parameters,
                    const Optimiser* optimiser);

void read_backbone(const CheckpointReader& checkpoint, OptimizerKind kind, Parameters& parameters,
                   Optimiser& optimiser);

/// The network of the checkpoint's deck, with its weights.
Model read_stored_model(const CheckpointReader& checkpoint);

}  // namespace throng
