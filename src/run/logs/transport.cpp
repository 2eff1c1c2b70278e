#include "run/logs/transport.hpp"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "comm/session.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "optim/buckets.hpp"
#include "run/logs/bandwidth.hpp"

namespace throng {
namespace {

/// Neither library says which network it took, so the variables that choose one are shown where they are set.
std::string describe_library(Space space) {
  std::string text = space == Space::kCuda ? "NCCL" : describe_mpi();
  for (const char* name :
       {"NCCL_NET", "NCCL_SOCKET_IFNAME", "FI_PROVIDER", "UCX_TLS", "OMPI_MCA_pml", "OMPI_MCA_btl"}) {
    if (const char* value = std::getenv(name)) text += fmt::format(" {}={}", name, value);
  }
  return text;
}

}  // namespace

void log_transport(const Communicator& ranks, Collectives& link, const Device& device, int64_t gradient_bytes) {
  if (ranks.size() == 1) return log_info("Transport: none for gradients, since one rank has the backbone.");
  const int hosts = ranks.all_reduce(ranks.node().is_root() ? 1 : 0, Reduction::kSum);
  const Timing bucket =
      time_pattern(Pattern::kAllReduce, std::min(gradient_bytes, bucket_bytes(device.space)), 2, ranks, link, device);
  const Timing small = time_pattern(Pattern::kAllReduce, 8, 8, ranks, link, device);
  log_info(
      "Transport: {}, between {} ranks on {} host{}. An all-reduce of {} has a bandwidth of {:.3g} GB/s, and a latency "
      "of {:.0f} microseconds.",
      describe_library(device.space), ranks.size(), hosts, hosts == 1 ? "" : "s", format_bytes(bucket.bytes),
      bucket.bus_bytes_per_s / 1e9, small.seconds * 1e6);
}

}  // namespace throng
