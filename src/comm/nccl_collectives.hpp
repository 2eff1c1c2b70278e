// Collectives on a GPU's memory, through NCCL. MPI only starts it.
#pragma once

#include "comm/collectives.hpp"

namespace throng {

/// Collective. All of a rank's NCCL back ends share one communication stream, so their operations run one at a time in
/// the order of their launch. Two ranks must therefore launch what they have in common in one order, across back ends.
std::unique_ptr<Collectives> make_nccl_collectives(const Communicator& ranks, const Device& device);

}  // namespace throng
