#include "data/load/loader.hpp"

#include <algorithm>
#include <deque>
#include <future>
#include <list>

#include "config/deck.hpp"
#include "core/error.hpp"
#include "data/load/batch_decoder.hpp"
#include "data/load/window_reader.hpp"

namespace throng {
namespace {

/// An allowance for HDF5's caches and MPI-IO's buffers.
constexpr int64_t kLibraryBytes = 8 * kMiB;
/// Until the data is packed, a stored image is taken to be this many times smaller than the network's input.
constexpr int64_t kUsualCompression = 4;

int64_t heaviest_block(const BlockTable& table) {
  int64_t heaviest = 0;
  for (int64_t block = 0; block < table.blocks(); ++block) heaviest = std::max(heaviest, table.weight(block));
  return heaviest;
}

int64_t largest_window(const Deck& deck, const DatasetInfo& dataset) {
  return std::clamp(deck.data.window_bytes, heaviest_block(dataset.blocks), total_weight(dataset.blocks));
}

/// The most bytes of a window that go to one rank, which gets `rank_bytes` in a row out of every `batch_bytes`.
int64_t largest_share(int64_t window_bytes, int64_t batch_bytes, int64_t rank_bytes) {
  return window_bytes / batch_bytes * rank_bytes + std::min(rank_bytes, window_bytes % batch_bytes);
}

int64_t mean_weight(const DatasetInfo& dataset) { return total_weight(dataset.blocks) / dataset.images; }

}  // namespace

/// Samples are numbered through the whole run, so step s (from 0) takes the numbers from s x batch on.
class Loader::Pipeline {
 public:
  Pipeline(const Deck& deck, const DatasetInfo& dataset, const Communicator& readers, IoQueue& io, const Device& device,
           Range mine, int64_t steps_done, const std::vector<View>& views)
      : dataset_(dataset),
        framing_(deck.data.framing),
        views_(views),
        augment_(deck.augment),
        seed_(deck.seed),
        batch_(deck.train.batch),
        epoch_samples_(dataset.images / batch_ * batch_),
        share_bytes_(largest_share(largest_window(deck, dataset), batch_ * mean_weight(dataset),
                                   mine.size() * mean_weight(dataset))),
        mine_(mine),
        step_(steps_done),
        io_(io),
        order_(dataset_.blocks, seed_, deck.data.window_bytes, steps_done * batch_ / epoch_samples_),
        reader_(dataset_, deck.data, seed_, readers, mine),
        decoder_(device, deck.data.threads > 0 ? static_cast<int>(deck.data.threads) : decoding_threads(device),
                 mine.size(), framing_.size, views) {
    io_.run("reading", [this] { reader_.check_shards(); });
    start_batch();
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  ~Pipeline() {
    decoder_.finish();
    last_read_.wait();
  }

  Batch next() {
    Batch batch = decoder_.finish();
    ++step_;
    start_batch();
    return batch;
  }

  const WindowReader& reader() const { return reader_; }

 private:
  /// A window that holds some of this rank's samples.
  struct Slot {
    Range samples;
    std::shared_future<void> ready;
    WindowShare share;
  };

  /// Starts to decode the batch of step_. Two windows are held, the current and the next, unless a batch spans more.
  void start_batch() {
    const Range samples{step_ * batch_, (step_ + 1) * batch_};
    while (!slots_.empty() && slots_.front().samples.end <= samples.begin) {
      idle_.splice(idle_.end(), slots_, slots_.begin());
    }
    while (!window_ends_.empty() && window_ends_.front() <= samples.begin) window_ends_.pop_front();
    while (window_ends_.size() < 2 || window_ends_.back() < samples.end) read_window(samples.begin);

    const Random random(seed_, "augment", step_);
    decoder_.start(mine_.size(), [this, random, first = samples.begin](int64_t index, InputMaker& maker) {
      const int64_t number = first + mine_.begin + index;
      const Slot& slot = *std::ranges::find_if(slots_, [&](const Slot& one) { return one.samples.contains(number); });
      slot.ready.wait();
      const WindowShare::Sample& sample = slot.share.at(number % epoch_samples_);
      const Image& image =
          maker.augmented(slot.share.bytes_of(sample), framing_, augment_, random.fork(mine_.begin + index), views_);
      return DecodedSample{image, sample.label, sample.source_row};
    });
  }

  /// Queues the next window's read, unless all of it lies before `first_sample` or in the epoch's last partial batch.
  void read_window(int64_t first_sample) {
    Window window = order_.next();
    const int64_t base = window.epoch * epoch_samples_;
    const Range wanted = window.positions.intersect({first_sample - base, epoch_samples_});
    if (wanted.empty()) return;
    window_ends_.push_back(base + wanted.end);
    // Where a batch spans many windows, most hold nothing for this rank. Those get no slot, or the slots would rotate
    // until each had touched a full share of memory.
    Slot* slot = own_samples_before(wanted.end) > own_samples_before(wanted.begin) ? &take_slot() : nullptr;
    WindowShare* share = slot != nullptr ? &slot->share : &no_samples_;
    last_read_ = io_.submit(
        "reading", [this, window = std::move(window), wanted, share] { reader_.read(window, wanted, *share); });
    if (slot == nullptr) return;
    slot->samples = wanted.shifted(base);
    slot->ready = last_read_;
  }

  /// How many of an epoch's positions below `position` are this rank's.
  int64_t own_samples_before(int64_t position) const {
    return position / batch_ * mine_.size() + mine_.intersect({0, position % batch_}).size();
  }

  Slot& take_slot() {
    // Reserving stops the vector from doubling as it grows, and pages that are never touched cost no memory.
    if (idle_.empty()) idle_.emplace_back().share.bytes.reserve(share_bytes_ + share_bytes_ / 2 + kMaxBlockBytes);
    slots_.splice(slots_.end(), idle_, idle_.begin());
    return slots_.back();
  }

  DatasetInfo dataset_;
  Framing framing_;
  std::vector<View> views_;
  AugmentSettings augment_;
  uint64_t seed_;
  int64_t batch_;          ///< the global batch size
  int64_t epoch_samples_;  ///< the data set's images, rounded down to whole batches
  int64_t share_bytes_;    ///< the expected size of this rank's share of a window
  Range mine_;
  int64_t step_;  ///< of the batch that is being decoded
  IoQueue& io_;
  SampleOrder order_;
  WindowReader reader_;
  std::deque<int64_t> window_ends_;  ///< the number after the last sample of each window that is held
  std::shared_future<void> last_read_;
  WindowShare no_samples_;  ///< the share of a window that has none for this rank
  std::list<Slot> slots_;   ///< those in use, oldest first
  std::list<Slot> idle_;    ///< those whose memory waits to be reused
  BatchDecoder decoder_;
};

Loader::Loader(const Deck& deck, const DatasetInfo& dataset, const Communicator& readers, IoQueue& io,
               const Device& device, Range mine, int64_t steps_done, const std::vector<View>& views) {
  if (deck.train.batch > dataset.images) {
    deck.refuse("train.batch", fmt::format("is more than the {} images of {}. Choose a smaller batch.", dataset.images,
                                           dataset.folder.string()));
  }
  pipeline_ = std::make_unique<Pipeline>(deck, dataset, readers, io, device, mine, steps_done, views);
}

Loader::~Loader() = default;

Batch Loader::next() { return pipeline_->next(); }

int64_t Loader::bytes_read() const { return pipeline_->reader().bytes_read(); }

bool Loader::reads_were_collective() const { return pipeline_->reader().was_collective(); }

int64_t loader_bytes(const Deck& deck, int readers, int64_t images_of_rank, const DatasetInfo* dataset,
                     const std::vector<View>& views) {
  const int64_t input_bytes = deck.data.framing.size.bytes();
  int64_t window = deck.data.window_bytes;
  int64_t image = input_bytes / kUsualCompression + kSampleOverheadBytes;
  int64_t picture = input_bytes;
  int64_t tables = 0;
  if (dataset != nullptr) {
    window = largest_window(deck, *dataset);
    image = mean_weight(*dataset);
    picture = 3 * dataset->most_pixels;
    tables = 2 * int64_t{sizeof(int64_t)} * (2 * dataset->blocks.blocks() + 4 * dataset->blocks.shards());
  }
  const int64_t batch = image * deck.train.batch;
  const int64_t own = image * images_of_rank;
  const int64_t share = largest_share(window, batch, own);
  // All windows that a batch spans are held, but only those with samples for this rank take memory: the ones that its
  // positions span, and the first and the last, which reach into the neighbouring batches.
  const int64_t held = share * std::min(ceil_div(batch, window) + 1, ceil_div(own, window) + 3);
  // However many ranks there are, any one may have to read a whole round. It then holds the round twice, as read and as
  // outgoing messages, and also one message from another rank.
  const int64_t round = std::min(window, kRoundBytes + kMaxBlockBytes);
  const int64_t in_flight = 2 * round + (readers > 1 ? share / std::max<int64_t>(1, window / round) : 0);
  int64_t sample_bytes = input_bytes;
  for (const View& view : views) sample_bytes += view.size.bytes();
  // Without data.threads the cores are not known here; few ranks have more than eight.
  const int64_t decoding = (deck.data.threads > 0 ? deck.data.threads : 8) * (picture + 2 * sample_bytes);
  return held + in_flight + decoding + 2 * images_of_rank * (sample_bytes + 16) + tables + kLibraryBytes;
}

}  // namespace throng
