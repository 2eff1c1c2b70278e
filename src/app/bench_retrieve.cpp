#include "app/search_arguments.hpp"
#include "core/host.hpp"
#include "core/random.hpp"
#include "core/timer.hpp"
#include "device/device.hpp"
#include "eval/retrieval/retrieval_metrics.hpp"

namespace throng {
namespace {

/// Row i of either side is the same random row plus noise of its own, so that about half of the matches come first.
/// The values are normal, as an embedding's nearly are: uniform ones would flatter a screen in int8.
HostEmbeddings noisy_rows(const char* side, int64_t rows, int64_t dimensions) {
  constexpr float kNoise = 2.1F;
  const Random common(1, "bench retrieve");
  const Random own(1, side);
  std::vector<float> values(rows * dimensions);
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = common.normal(i) + kNoise * own.normal(i);
  return {side, std::move(values), dimensions};
}

class BenchRetrieve final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--queries", queries_, "How many queries").between(1, 1e8);
    arguments.add("--gallery", gallery_, "How many gallery rows; 0 is as many as the queries").between(0, 1e8);
    arguments.add("--dim", dimensions_, "Their dimensions").between(1, 65536);
    arguments.add("--steps", steps_, "Whole searches to time").at_least(1);
    search_.declare(arguments);
  }

  Result run(const Context& context) override {
    if (gallery_ == 0) gallery_ = queries_;
    if (search_.paired && gallery_ != queries_) throw InputError("--paired needs equal sides. Leave out --gallery.");
    const int64_t bytes = (queries_ + gallery_) * dimensions_ * 4 * context.world.node().size();
    if (2 * bytes > host_memory_limit_bytes()) {
      throw InputError("the generated rows would take {} of this host. Use fewer, or `throng retrieve` on files.",
                       format_bytes(bytes));
    }
    const HostEmbeddings queries = noisy_rows("queries", queries_, dimensions_);
    const HostEmbeddings gallery = noisy_rows("gallery", gallery_, dimensions_);
    RetrievalOptions options{.sweep = search_.sweep(),
                             .matching = search_.paired ? Matching::kPaired : Matching::kNone};
    if (!search_.paired) {  // ranks need no lists
      options.k = search_.k;
      options.take = [](const NeighbourLists& /*lists*/) {};
    }
    std::vector<double> seconds;
    Retrieval found;
    const std::unique_ptr<Collectives> collectives = make_collectives(context.world, context.device);
    for (int64_t step = 0; step < steps_; ++step) {
      context.world.barrier();
      const Stopwatch clock;
      found = retrieve({queries, gallery, context.world, context.device, *collectives}, options);
      seconds.push_back(context.world.all_reduce(clock.seconds(), Reduction::kMax));
    }
    const double search_s = median(seconds);
    const double gflops = 2e-9 * static_cast<double>(queries_ * gallery_) * static_cast<double>(dimensions_) / search_s;
    const int64_t peak = context.world.all_reduce(peak_bytes(context.device), Reduction::kMax);
    return {{{"seconds_per_step", search_s},
             {"gflops", gflops},
             {"peak_bytes", peak},
             {"steps", steps_},
             {"tiles", tiles_by_screen(found)},
             {"query_to_gallery", query_metrics(found, search_.k)}},
            fmt::format("{:.3f} s a search, {:.0f} GFLOP/s; peak {}", search_s, gflops, format_bytes(peak))};
  }

 private:
  int64_t queries_ = 20480;
  int64_t gallery_ = 0;
  int64_t dimensions_ = 512;
  int64_t steps_ = 3;
  SearchArguments search_;
};

const Registration<BenchRetrieve> kBenchRetrieve({"bench retrieve", "Time an exact search of generated embeddings",
                                                  "throng bench retrieve --queries 20480 --dim 512 -k 10"});

}  // namespace
}  // namespace throng
