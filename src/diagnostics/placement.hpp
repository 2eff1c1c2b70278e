// Where the ranks are, how fast they reach each other, and what that suggests is wrong.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "device/device.hpp"

namespace throng {

struct RankPlace {
  std::string host;
  std::string device;
  int threads = 1;
  int64_t host_cores = 1;
  GpuPlace gpu;
};

/// Collective. In rank order.
std::vector<RankPlace> gather_places(const Communicator& world, const Device& device);

/// Throws an InputError if two ranks have one GPU, which NCCL does not allow.
void require_own_gpus(const std::vector<RankPlace>& places);

/// Bus bandwidths of a large all-reduce, in bytes a second.
struct LinkRates {
  std::optional<double> within_host;    ///< on the slowest host that has several ranks
  std::optional<double> between_hosts;  ///< among the first ranks of the hosts
};

/// Collective.
LinkRates measure_links(const Communicator& world, const Device& device, int64_t bytes);

std::vector<std::string> placement_warnings(const std::vector<RankPlace>& places, const LinkRates& rates);

}  // namespace throng
