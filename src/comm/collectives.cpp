#include "comm/collectives.hpp"

#include "comm/mpi_collectives.hpp"
#include "comm/nccl_collectives.hpp"
#include "core/error.hpp"

namespace throng {

std::unique_ptr<Collectives> make_collectives(const Communicator& ranks, const Device& device) {
#ifdef THRONG_CUDA
  if (device.space == Space::kCuda) return make_nccl_collectives(ranks, device);
#endif
  require(device.space == Space::kHost, "a build without CUDA must compute on the host");
  return make_mpi_collectives(ranks);
}

}  // namespace throng
