#include "diagnostics/placement.hpp"

#include <cmath>
#include <limits>
#include <map>

#include "comm/cores.hpp"
#include "core/error.hpp"
#include "core/host.hpp"
#include "run/logs/bandwidth.hpp"

namespace throng {
namespace {

/// Under half of a 100 Gbit/s link, which RDMA comes close to filling and TCP seldom does.
constexpr double kSocketsBytesPerSecond = 5e9;
/// PCIe 4.0 x16 carries 32 GB/s at most, and NVLink several times that.
constexpr double kPcieBytesPerSecond = 32e9;

/// The slowest of the groups that take part, if any does.
std::optional<double> slowest_rate(const Communicator& world, const Communicator& group, bool takes_part,
                                   const Device& device, int64_t bytes) {
  double rate = std::numeric_limits<double>::infinity();
  if (takes_part && group.size() > 1) {
    rate = time_pattern(Pattern::kAllReduce, bytes, 5, group, *make_collectives(group, device), device).bus_bytes_per_s;
  }
  rate = world.all_reduce(rate, Reduction::kMin);
  return std::isinf(rate) ? std::nullopt : std::optional(rate);
}

std::optional<std::string> host_warning(const std::vector<RankPlace>& ranks, const LinkRates& rates) {
  const RankPlace& first = ranks.front();
  const int64_t count = std::ssize(ranks);
  if (first.gpu.visible > count) {
    return fmt::format("{} has {} GPUs for this job and {} ranks, so some stay idle. Start one rank for each GPU.",
                       first.host, first.gpu.visible, count);
  }
  if (first.gpu.visible == 0 || count == 1 || !rates.within_host || *rates.within_host >= kPcieBytesPerSecond)
    return {};
  const std::string slow =
      fmt::format("GPUs within a host exchange {:.1f} GB/s, which is slow for NVLink", *rates.within_host / 1e9);
  if (first.gpu.visible < count) {
    return fmt::format(
        "{}, and a rank on {} sees only {} of its {} GPUs. The scheduler may be hiding NVLink peers: ask with "
        "--gpus-per-node and --gpu-bind=none, not --gpus-per-task.",
        slow, first.host, first.gpu.visible, count);
  }
  return fmt::format(
      "{}. A GPU on {} addresses {} of the {} others directly. If `nvidia-smi topo -m` shows NVLink, check "
      "NCCL_P2P_DISABLE and NCCL_P2P_LEVEL.",
      slow, first.host, first.gpu.reachable_peers, first.gpu.visible - 1);
}

std::optional<std::string> core_warning(const std::vector<RankPlace>& ranks, const LinkRates& /*rates*/) {
  int64_t threads = 0;
  for (const RankPlace& rank : ranks) threads += rank.threads;
  const RankPlace& first = ranks.front();
  if (threads > first.host_cores) {
    return fmt::format(
        "{} runs {} threads on {} cores, so timings mean little. Use fewer ranks, or lower OMP_NUM_THREADS.",
        first.host, threads, first.host_cores);
  }
  if (first.gpu.visible == 0 || first.threads > 1) return {};
  return fmt::format("a rank on {} has one core, too few to decode images for a GPU. Raise --cpus-per-task.",
                     first.host);
}

}  // namespace

std::vector<RankPlace> gather_places(const Communicator& world, const Device& device) {
  const GpuPlace gpu = gpu_place(device);
  const auto hosts = world.all_gather(host_name());
  const auto devices = world.all_gather(describe(device));
  const auto buses = world.all_gather(gpu.bus_id);
  const auto counts =
      world.all_gather(std::array{device.threads, cores_of_node(world.node()), gpu.visible, gpu.reachable_peers});
  std::vector<RankPlace> places;
  for (int rank = 0; rank < world.size(); ++rank) {
    const auto [threads, cores, visible, peers] = counts[rank];
    places.push_back({hosts[rank], devices[rank], threads, cores, {buses[rank], visible, peers}});
  }
  return places;
}

void require_own_gpus(const std::vector<RankPlace>& places) {
  std::map<std::pair<std::string, std::string>, size_t> owners;
  for (size_t rank = 0; rank < places.size(); ++rank) {
    const RankPlace& place = places[rank];
    const auto [owner, is_new] = owners.try_emplace({place.host, place.gpu.bus_id}, rank);
    if (is_new || place.gpu.bus_id.empty()) continue;
    throw InputError(
        "ranks {} and {} would share the GPU at {} on {}, where each sees {}. Start one rank for each GPU, as with "
        "--ntasks-per-node equal to --gpus-per-node.",
        owner->second, rank, place.gpu.bus_id, place.host, place.gpu.visible);
  }
}

LinkRates measure_links(const Communicator& world, const Device& device, int64_t bytes) {
  const Communicator node = world.node();
  const Communicator firsts = world.split(node.is_root() ? 0 : 1);
  return {slowest_rate(world, node, true, device, bytes), slowest_rate(world, firsts, node.is_root(), device, bytes)};
}

std::vector<std::string> placement_warnings(const std::vector<RankPlace>& places, const LinkRates& rates) {
  std::map<std::string, std::vector<RankPlace>> hosts;
  for (const RankPlace& place : places) hosts[place.host].push_back(place);
  std::vector<std::string> warnings;
  for (const auto& look : {host_warning, core_warning}) {
    for (const auto& [host, ranks] : hosts) {
      const std::optional<std::string> warning = look(ranks, rates);
      if (!warning) continue;
      warnings.push_back(*warning);
      break;  // the other hosts would mostly say the same
    }
  }
  if (rates.between_hosts && *rates.between_hosts < kSocketsBytesPerSecond) {
    warnings.push_back(
        fmt::format("hosts exchange {:.2f} GB/s, which suggests TCP sockets. If the machine has a faster fabric, {}.",
                    *rates.between_hosts / 1e9,
                    places.front().gpu.visible > 0
                        ? "load its NCCL plug-in, and look for NET/Socket in the output under NCCL_DEBUG=INFO"
                        : "check that MPI was built for it, and that no setting such as OMPI_MCA_btl rules it out"));
  }
  return warnings;
}

}  // namespace throng
