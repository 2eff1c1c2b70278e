#include <algorithm>

#include "app/command.hpp"
#include "comm/collectives.hpp"
#include "config/deck.hpp"
#include "core/log.hpp"
#include "core/timer.hpp"
#include "data/load/loader.hpp"
#include "device/array.hpp"
#include "device/device.hpp"
#include "formats/images/image.hpp"
#include "io/shard_file.hpp"
#include "kernels/network/activations.hpp"

namespace throng {
namespace {

/// Bare decoding is timed for half as long as the loader, within these bounds.
constexpr double kShortestYardstick_s = 0.3;
constexpr double kLongestYardstick_s = 3;

/// Images a second on one thread, going round the first shard's blocks for `duration_s`; 0 unless they are all JPEG.
/// Only the decoding is timed.
double bare_decoding_rate(const DatasetInfo& dataset, double duration_s) {
  ShardReader shard(dataset, 0);
  BlockContents contents;
  int64_t decoded = 0;
  double decoding_s = 0;
  const Stopwatch all;
  for (int64_t turn = 0; turn == 0 || all.seconds() < duration_s; ++turn) {
    const int64_t block = turn % dataset.blocks.blocks_of(0).size();
    shard.read({&block, 1}, contents);
    std::vector<Bytes> images;
    for (const StoredSample& sample : contents.samples) {
      if (sample.intact) images.push_back(sample.bytes);
    }
    const Stopwatch clock;
    if (images.empty() || decode_bare_jpegs(images) < std::ssize(images)) return 0;
    decoding_s += clock.seconds();
    decoded += std::ssize(images);
  }
  return static_cast<double>(decoded) / decoding_s;
}

struct LoaderTiming {
  double seconds = 0;
  bool reads_were_collective = false;
};

class BenchLoader final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--data", data_, "A packed data set. For several, write data.train=[A,B] in its place").path();
    arguments.add("--batch", batch_, "The global batch").between(1, 1 << 20);
    arguments.add("--steps", steps_, "Batches to time; they wrap over epochs").at_least(1);
    arguments.add("--warmup", warmup_, "Batches before the timing starts. With 0, the first read is timed too")
        .at_least(0);
    arguments.add("overrides", overrides_, "A deck's keys, as in data.window=64MiB or augment.crop=0.2");
  }

  Result run(const Context& context) override {
    const Communicator& world = context.world;
    Deck deck;
    world.agree([&] { deck = read_deck(); });
    const TrainingSet dataset =
        data_.empty() ? open_training_set(deck, world) : training_set_of(open_dataset(data_, world));
    if (dataset.parts.size() > 1) log_info("{}", describe_parts(dataset));
    const DatasetInfo& largest = std::ranges::max_element(dataset.parts, {}, &TrainingSet::Part::weight)->dataset;
    world.agree([&] {
      if (batch_ > dataset.images) {
        throw InputError("--batch {} is more than the {} images of {}. Lower it.", batch_, dataset.images,
                         deck.data.train_in_words());
      }
      const std::string fault = world.is_root() ? shard_fault(largest, 0) : "";
      if (!fault.empty()) throw InputError("{}. {}", fault, kRepackAdvice);
    });
    deck.train.batch = batch_;
    const LoaderTiming timing = time_loader(deck, dataset, context);
    const int64_t peak = world.all_reduce(peak_bytes(context.device), Reduction::kMax);
    double bare_rate = 0;
    world.agree([&] {
      const double duration_s = std::clamp(timing.seconds / 2, kShortestYardstick_s, kLongestYardstick_s);
      if (world.is_root()) bare_rate = bare_decoding_rate(largest, duration_s);
    });

    const double step_s = timing.seconds / static_cast<double>(steps_);
    const double rate = static_cast<double>(batch_) / step_s;
    const double bytes_per_s = rate * static_cast<double>(dataset.epoch_bytes()) / dataset.images;
    Result result{{{"seconds_per_step", step_s},
                   {"images_per_s", rate},
                   {"bytes_per_s", bytes_per_s},
                   {"peak_bytes", peak},
                   {"steps", steps_},
                   {"collective", timing.reads_were_collective},
                   {"bare_images_per_s", bare_rate > 0 ? nlohmann::json(bare_rate) : nlohmann::json()}},
                  fmt::format("{:.0f} images/s, {}/s; peak {}", rate, format_bytes(std::llround(bytes_per_s)),
                              format_bytes(peak))};
    if (bare_rate > 0) result.text += fmt::format("\nlibjpeg-turbo alone decodes {:.0f} images/s a thread", bare_rate);
    return result;
  }

 private:
  LoaderTiming time_loader(const Deck& deck, const TrainingSet& dataset, const Context& context) const {
    const Communicator& world = context.world;
    const Range mine = Partition(batch_, world.size())[world.rank()];
    const int64_t row = deck.data.framing.size.bytes();
    const Array uploaded(context.device, DType::kUInt8, context.device.space == Space::kHost ? 0 : mine.size(), row);
    const Array inputs(context.device, compute_type(deck.train.precision), mine.size(), row);
    const std::unique_ptr<Collectives> device_ranks = make_collectives(world, context.device);

    world.barrier();
    Stopwatch clock;
    Loader loader(deck, dataset, world, context.io, context.device, mine, 0);
    for (int64_t step = -warmup_; step < steps_; ++step) {
      const Batch batch = loader.next();
      if (uploaded.rows > 0) copy(batch[kPixels], uploaded);
      kernels::normalise_pixels(uploaded.rows > 0 ? uploaded : batch[kPixels], {0.5F, 0.5F, 0.5F}, {0.5F, 0.5F, 0.5F},
                                /*bgr=*/false, inputs);
      device_ranks->synchronise();
      if (step == -1) clock.lap();
    }
    return {world.all_reduce(clock.seconds(), Reduction::kMax), loader.reads_were_collective()};
  }

  Deck read_deck() const {
    const bool names_sets =
        std::ranges::any_of(overrides_, [](const std::string& key) { return key.starts_with("data.train="); });
    if (data_.empty() && !names_sets) throw InputError("--data is required, or for several sets data.train=[A,B].");
    if (!data_.empty() && names_sets) throw InputError("--data and data.train= both name the data. Give one of them.");
    // No label is looked at, so nothing needs to be asked about the classes.
    std::vector<std::string> keys{"data.shared_names=apart", "data.train=" + data_};
    keys.insert(keys.end(), overrides_.begin(), overrides_.end());
    return parse_deck("", "bench", keys);
  }

  std::string data_;
  int64_t batch_ = 128;
  int64_t steps_ = 200;
  int64_t warmup_ = 0;
  std::vector<std::string> overrides_;
};

const Registration<BenchLoader> kBenchLoader({"bench loader", "Time the way from the shards to normalised tensors",
                                              "throng bench loader --data data/faces --batch 128 --steps 200"});

}  // namespace
}  // namespace throng
