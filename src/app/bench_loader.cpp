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

constexpr double kYardstick_s = 0.3;

/// Images a second on one thread, over the data set's first block; 0 unless those are all JPEG.
double bare_decoding_rate(const DatasetInfo& dataset) {
  if (const std::string fault = shard_fault(dataset, 0); !fault.empty())
    throw InputError("{}. {}", fault, kRepackAdvice);
  const int64_t block = 0;
  BlockContents contents;
  ShardReader(dataset, 0).read({&block, 1}, contents);
  std::vector<Bytes> images;
  for (const StoredSample& sample : contents.samples) {
    if (sample.intact) images.push_back(sample.bytes);
  }
  std::vector<double> rates;
  for (const Stopwatch all; rates.empty() || all.seconds() < kYardstick_s;) {
    const Stopwatch clock;
    if (images.empty() || decode_bare_jpegs(images) < std::ssize(images)) return 0;
    rates.push_back(static_cast<double>(images.size()) / clock.seconds());
  }
  return median(rates);
}

class BenchLoader final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("--data", data_, "A packed data set. For several, write data.train=[A,B] in its place").path();
    arguments.add("--batch", batch_, "The global batch").between(1, 1 << 20);
    arguments.add("--steps", steps_, "Batches to time; they wrap over epochs").at_least(1);
    arguments.add("overrides", overrides_, "A deck's keys, as in data.window=64MiB or augment.crop=0.2");
  }

  Result run(const Context& context) override {
    const Communicator& world = context.world;
    Deck deck;
    world.agree([&] { deck = read_deck(); });
    const TrainingSet dataset =
        data_.empty() ? open_training_set(deck, world) : training_set_of(open_dataset(data_, world));
    if (dataset.parts.size() > 1) log_info("{}", describe_parts(dataset));
    double bare_rate = 0;
    world.agree([&] {
      if (batch_ > dataset.images) {
        throw InputError("--batch {} is more than the {} images of {}. Lower it.", batch_, dataset.images,
                         deck.data.train_in_words());
      }
      if (world.is_root())
        bare_rate =
            bare_decoding_rate(std::ranges::max_element(dataset.parts, {}, &TrainingSet::Part::weight)->dataset);
    });
    deck.train.batch = batch_;
    const Range mine = Partition(batch_, world.size())[world.rank()];
    const int64_t row = deck.data.framing.size.bytes();
    const Array uploaded(context.device, DType::kUInt8, context.device.space == Space::kHost ? 0 : mine.size(), row);
    const Array inputs(context.device, compute_type(deck.train.precision), mine.size(), row);
    const std::unique_ptr<Collectives> device_ranks = make_collectives(world, context.device);

    world.barrier();
    const Stopwatch clock;  // from before the first read
    Loader loader(deck, dataset, world, context.io, context.device, mine, 0);
    for (int64_t step = 0; step < steps_; ++step) {
      const Batch batch = loader.next();
      if (uploaded.rows > 0) copy(batch[kPixels], uploaded);
      kernels::normalise_pixels(uploaded.rows > 0 ? uploaded : batch[kPixels], {0.5F, 0.5F, 0.5F}, {0.5F, 0.5F, 0.5F},
                                /*bgr=*/false, inputs);
      device_ranks->synchronise();
    }
    const double step_s = world.all_reduce(clock.seconds(), Reduction::kMax) / static_cast<double>(steps_);

    const double rate = static_cast<double>(batch_) / step_s;
    const double bytes_per_s = rate * static_cast<double>(dataset.epoch_bytes()) / dataset.images;
    const int64_t peak = world.all_reduce(peak_bytes(context.device), Reduction::kMax);
    Result result{{{"seconds_per_step", step_s},
                   {"images_per_s", rate},
                   {"bytes_per_s", bytes_per_s},
                   {"peak_bytes", peak},
                   {"steps", steps_},
                   {"collective", loader.reads_were_collective()},
                   {"bare_images_per_s", bare_rate > 0 ? nlohmann::json(bare_rate) : nlohmann::json()}},
                  fmt::format("{:.0f} images/s, {}/s; peak {}", rate, format_bytes(std::llround(bytes_per_s)),
                              format_bytes(peak))};
    if (bare_rate > 0) result.text += fmt::format("\nlibjpeg-turbo alone decodes {:.0f} images/s a thread", bare_rate);
    return result;
  }

 private:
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
  std::vector<std::string> overrides_;
};

const Registration<BenchLoader> kBenchLoader({"bench loader", "Time the way from the shards to normalised tensors",
                                              "throng bench loader --data data/faces --batch 128 --steps 200"});

}  // namespace
}  // namespace throng
