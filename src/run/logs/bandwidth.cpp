#include "run/logs/bandwidth.hpp"

#include "core/activity.hpp"
#include "core/timer.hpp"
#include "device/array.hpp"

namespace throng {
namespace {

Ticket start(Pattern pattern, Collectives& link, const Buffer& whole, const Buffer& other) {
  if (pattern == Pattern::kAllReduce) return link.all_reduce(whole, Reduction::kSum);
  if (pattern == Pattern::kAllGather) return link.all_gather(other, whole);
  if (pattern == Pattern::kReduceScatter) return link.reduce_scatter(whole, other);
  if (link.size() == 1) return {};
  return link.exchange(
      std::array{Transfer{Transfer::Direction::kSend, (link.rank() + 1) % link.size(), whole},
                 Transfer{Transfer::Direction::kReceive, (link.rank() + link.size() - 1) % link.size(), other}});
}

/// The share of the buffer that each rank of a ring sends.
double share_sent(Pattern pattern, int ranks) {
  const double others = (ranks - 1.0) / ranks;
  if (pattern == Pattern::kExchange) return ranks > 1 ? 1 : 0;
  return pattern == Pattern::kAllReduce ? 2 * others : others;
}

}  // namespace

const char* name_of(Pattern pattern) {
  return std::array{"all_reduce", "all_gather", "reduce_scatter", "exchange"}.at(static_cast<size_t>(pattern));
}

Timing time_pattern(Pattern pattern, int64_t bytes, int64_t repeats, const Communicator& ranks, Collectives& link,
                    const Device& device) {
  const int parts = pattern == Pattern::kAllGather || pattern == Pattern::kReduceScatter ? ranks.size() : 1;
  const int64_t part = ceil_div(bytes, size_of(DType::kFloat32) * parts);
  const Array whole(device, DType::kFloat32, part * parts);
  const Array other(device, DType::kFloat32, pattern == Pattern::kAllReduce ? 0 : part);
  const auto run = [&](int64_t times) {
    for (int64_t i = 0; i < times; ++i) link.wait(start(pattern, link, whole, other));
    link.synchronise();
    beat();
  };

  run(1);
  ranks.barrier();
  const Stopwatch clock;
  run(repeats);
  const double seconds = ranks.all_reduce(clock.seconds(), Reduction::kMax) / static_cast<double>(repeats);
  return {whole.bytes(), seconds, static_cast<double>(whole.bytes()) * share_sent(pattern, ranks.size()) / seconds};
}

}  // namespace throng
