// MPI's own types, for the few files that call it or hand a communicator to HDF5.
#pragma once

#include <mpi.h>

#include "comm/communicator.hpp"

namespace throng {

MPI_Comm mpi_handle(const Communicator& communicator);
MPI_Datatype mpi_type(DType type);
/// Also sums the 16-bit floating-point types, which MPI does not know.
MPI_Op mpi_operation(Reduction reduction, DType type);

/// `count` as MPI wants it. Throws beyond 2^31 - 1.
int mpi_count(int64_t count);
void check_mpi(int code, const char* call);

}  // namespace throng
