#include "comm/cores.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdlib>

#include "core/host.hpp"

namespace throng {
namespace {

cpu_set_t allowed_cores() {
  cpu_set_t mine;
  CPU_ZERO(&mine);
  sched_getaffinity(0, sizeof(mine), &mine);
  return mine;
}

int cores_allowed_to_any(const Communicator& ranks) {
  cpu_set_t all = allowed_cores();
  for (const cpu_set_t& other : ranks.all_gather(all)) CPU_OR(&all, &all, &other);
  return CPU_COUNT(&all);
}

}  // namespace

int cores_of_rank(const Communicator& node) {
  const cpu_set_t mine = allowed_cores();
  int ranks_on_my_cores = 0;
  for (cpu_set_t other : node.all_gather(mine)) {
    CPU_AND(&other, &other, &mine);
    ranks_on_my_cores += CPU_COUNT(&other) > 0 ? 1 : 0;
  }
  const int64_t share =
      std::min<int64_t>(CPU_COUNT(&mine) / std::max(1, ranks_on_my_cores), host_core_quota() / node.size());
  const char* chosen = std::getenv("OMP_NUM_THREADS");
  return static_cast<int>(std::max<int64_t>(1, chosen != nullptr ? std::strtol(chosen, nullptr, 10) : share));
}

int cores_of_node(const Communicator& node) {
  return static_cast<int>(std::min<int64_t>(cores_allowed_to_any(node), host_core_quota()));
}

bool threads_outnumber_cores(const Communicator& world, int threads) {
  const std::vector<std::string> machines = world.all_gather(machine_id());
  const auto first_rank_here = std::ranges::find(machines, machines[world.rank()]) - machines.begin();
  const Communicator machine = world.split(static_cast<int>(first_rank_here));
  const Communicator node = world.node();
  const int spare_on_node = cores_of_node(node) - node.all_reduce(threads, Reduction::kSum);
  const int spare_on_machine = cores_allowed_to_any(machine) - machine.all_reduce(threads, Reduction::kSum);
  return world.all_reduce(std::min(spare_on_node, spare_on_machine), Reduction::kMin) < 0;
}

}  // namespace throng
