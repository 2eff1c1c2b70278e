#include "comm/mpi.hpp"

#include <array>
#include <limits>

#include "core/error.hpp"

namespace throng {
namespace {

template <class T>
void add_halves(void* in, void* in_out, int* count, MPI_Datatype* /*type*/) {
  const T* from = static_cast<const T*>(in);
  T* to = static_cast<T*>(in_out);
  for (int i = 0; i < *count; ++i) to[i] = narrow<T>(widen(to[i]) + widen(from[i]));
}

template <class T>
MPI_Op half_sum() {
  static MPI_Op operation = [] {
    MPI_Op created = MPI_OP_NULL;
    check_mpi(MPI_Op_create(add_halves<T>, /*commute=*/1, &created), "MPI_Op_create");
    return created;
  }();
  return operation;
}

}  // namespace

MPI_Comm mpi_handle(const Communicator& communicator) { return MPI_Comm_f2c(communicator.handle()); }

MPI_Datatype mpi_type(DType type) {
  switch (type) {
    case DType::kUInt8:
      return MPI_UINT8_T;
    case DType::kInt32:
      return MPI_INT32_T;
    case DType::kInt64:
      return MPI_INT64_T;
    case DType::kFloat32:
      return MPI_FLOAT;
    case DType::kFloat64:
      return MPI_DOUBLE;
    default:
      return MPI_UINT16_T;
  }
}

MPI_Op mpi_operation(Reduction reduction, DType type) {
  if (size_of(type) == 2) {
    require(reduction == Reduction::kSum, "a reduction of 16-bit values must be a sum");
    return type == DType::kBFloat16 ? half_sum<BFloat16>() : half_sum<Float16>();
  }
  return reduction == Reduction::kSum ? MPI_SUM : (reduction == Reduction::kMax ? MPI_MAX : MPI_MIN);
}

int mpi_count(int64_t count) {
  require(count <= std::numeric_limits<int>::max(), "one MPI call must move fewer than 2^31 elements");
  return static_cast<int>(count);
}

void check_mpi(int code, const char* call) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw Error("{} failed: {}. Look for another rank's error above, or for a fault in the network.", call, text.data());
}

}  // namespace throng
