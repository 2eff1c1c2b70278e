// Collectives on host memory, through MPI's non-blocking calls.
#pragma once

#include "comm/collectives.hpp"

namespace throng {

std::unique_ptr<Collectives> make_mpi_collectives(const Communicator& ranks);

}  // namespace throng
