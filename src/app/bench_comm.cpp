#include "app/command.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "device/device.hpp"
#include "run/logs/bandwidth.hpp"

namespace throng {
namespace {

constexpr int64_t kSmallestBytes = 8;
constexpr int64_t kLargestBytes = 4 * kGiB;
/// Small operations are over too soon to be timed a few at a time.
constexpr int64_t kLatencyRepeats = 200;

std::vector<int64_t> sizes_up_to(int64_t largest) {
  std::vector<int64_t> sizes;
  for (int64_t bytes = kSmallestBytes; bytes < largest; bytes *= 16) sizes.push_back(bytes);
  sizes.push_back(largest);
  return sizes;
}

class BenchComm final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--max-size", max_size_, "The largest buffer; the others grow sixteenfold from 8 bytes");
    arguments.add("--steps", steps_, "Timed operations of each kind and size").at_least(1);
  }

  Result run(const Context& context) override {
    const int64_t largest = parse_bytes(max_size_, "--max-size");
    if (largest < kSmallestBytes || largest > kLargestBytes) {
      throw InputError("--max-size {} must be from {} bytes to {}.", max_size_, kSmallestBytes,
                       format_bytes(kLargestBytes));
    }
    const Communicator& world = context.world;
    const std::unique_ptr<Collectives> link = make_collectives(world, context.device);
    const auto time = [&](Pattern pattern, int64_t bytes, int64_t repeats) {
      return time_pattern(pattern, bytes, repeats, world, *link, context.device);
    };

    Result result;
    result.text = fmt::format("{:<15}{:>12}{:>14}{:>12}\n", "operation", "size", "microseconds", "bus GB/s");
    Timing headline;
    for (const Pattern pattern : kPatterns) {
      for (const int64_t bytes : sizes_up_to(largest)) {
        const Timing timing = time(pattern, bytes, steps_);
        if (pattern == Pattern::kAllReduce) headline = timing;
        add_row(pattern, timing, result);
      }
    }
    add_summary(context, time(Pattern::kExchange, kSmallestBytes, kLatencyRepeats).seconds, headline, result);
    return result;
  }

 private:
  static void add_row(Pattern pattern, const Timing& timing, Result& result) {
    result.json["operations"][name_of(pattern)].push_back(
        {{"bytes", timing.bytes}, {"seconds", timing.seconds}, {"bus_bytes_per_s", timing.bus_bytes_per_s}});
    result.text += fmt::format("{:<15}{:>12}{:>14.1f}{:>12.3f}\n", name_of(pattern), format_bytes(timing.bytes),
                               timing.seconds * 1e6, timing.bus_bytes_per_s / 1e9);
  }

  static void add_summary(const Context& context, double latency_s, const Timing& all_reduce, Result& result) {
    const Communicator& world = context.world;
    const char* backend = context.device.space == Space::kCuda ? "NCCL" : "MPI";
    result.json.update({{"ranks", world.size()},
                        {"hosts", world.all_reduce(world.node().is_root() ? 1 : 0, Reduction::kSum)},
                        {"backend", backend},
                        {"latency_s", nullptr},
                        {"bandwidth_bytes_per_s", nullptr},
                        {"seconds_per_step", all_reduce.seconds},
                        {"peak_bytes", world.all_reduce(peak_bytes(context.device), Reduction::kMax)}});
    if (world.size() == 1) return log_warning("one rank exchanges nothing. Start several, as with mpirun -n 2.");
    result.json.update({{"latency_s", latency_s}, {"bandwidth_bytes_per_s", all_reduce.bus_bytes_per_s}});
    result.text += fmt::format("{} on {} ranks: latency {:.1f} microseconds, bandwidth {:.2f} GB/s", backend,
                               world.size(), latency_s * 1e6, all_reduce.bus_bytes_per_s / 1e9);
  }

  std::string max_size_ = "64MiB";
  int64_t steps_ = 10;
};

const Registration<BenchComm> kBenchComm({"bench comm", "Measure latency and bandwidth between ranks",
                                          "mpirun -n 2 throng bench comm --json > comm.json"});

}  // namespace
}  // namespace throng
