#include "comm/collectives.hpp"

#include "comm/mpi_collectives.hpp"
#include "comm/nccl_collectives.hpp"
#include "comm/simulated/nccl.hpp"

namespace throng {

std::unique_ptr<Collectives> make_collectives(const Communicator& ranks, const Device& device) {
  if (device.space == Space::kHost) return make_mpi_collectives(ranks);
#ifdef THRONG_CUDA
  return make_nccl_collectives(ranks, device);
#else
  return make_simulated_collectives(ranks, device);
#endif
}

}  // namespace throng
