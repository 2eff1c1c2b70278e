#include "tensor/device.hpp"

#include <ATen/Parallel.h>
#include <torch/version.h>

#include "core/host.hpp"

namespace throng {

Device open_device(int /*node_rank*/, int /*node_ranks*/, int threads) {
  at::set_num_threads(threads);
  return {.threads = threads};
}

int64_t peak_bytes(const Device& /*device*/) { return peak_resident_bytes(); }

std::string describe(const Device& /*device*/) { return "LibTorch " TORCH_VERSION " on " + processor_name(); }

}  // namespace throng
