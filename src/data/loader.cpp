#include "data/loader.hpp"

#include <algorithm>
#include <list>

#include "config/deck.hpp"
#include "core/error.hpp"
#include "data/batch_decoder.hpp"
#include "data/window_reader.hpp"

namespace throng {
namespace {

/// HDF5's caches and MPI-IO's buffers.
constexpr int64_t kLibraryBytes = 8 * kMiB;

int64_t weight_of(const DatasetInfo& dataset) {
  return dataset.blocks.first_byte.back() + kSampleOverheadBytes * dataset.images;
}

int64_t heaviest_block(const BlockTable& table) {
  int64_t heaviest = 0;
  for (int64_t block = 0; block < table.blocks(); ++block) heaviest = std::max(heaviest, table.weight(block));
  return heaviest;
}

int64_t largest_window(const Deck& deck, const DatasetInfo& dataset) {
  return std::clamp(deck.data.window_bytes, heaviest_block(dataset.blocks), weight_of(dataset));
}

}  // namespace

/// Samples are numbered through the whole run: step s (from 0) takes those from s x batch.
class Loader::Pipeline {
 public:
  Pipeline(const Deck& deck, const DatasetInfo& dataset, const Communicator& readers, IoQueue& io, const Device& device,
           Range mine, int64_t steps_done)
      : dataset_(dataset),
        framing_{static_cast<int>(deck.data.size), deck.data.centre_crop},
        augment_(deck.augment),
        seed_(deck.seed),
        batch_(deck.train.batch),
        epoch_samples_(dataset.images / batch_ * batch_),
        share_bytes_(largest_window(deck, dataset) * mine.size() / batch_),
        mine_(mine),
        step_(steps_done),
        io_(io),
        order_(dataset_.blocks, seed_, deck.data.window_bytes, steps_done * batch_ / epoch_samples_),
        reader_(dataset_, deck.data, seed_, readers, mine),
        decoder_(device, deck.data.threads > 0 ? static_cast<int>(deck.data.threads) : device.threads, mine.size(),
                 framing_.size) {
    io_.run("reading", [this] { reader_.check_shards(); });
    start_batch();
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  ~Pipeline() {
    decoder_.finish();
    for (const Slot& slot : slots_) {
      if (slot.ready.valid()) slot.ready.wait();
    }
  }

  Batch next() {
    const EvaluationBatch batch = decoder_.finish();
    ++step_;
    start_batch();
    return {batch.images, batch.labels};
  }

  const WindowReader& reader() const { return reader_; }

 private:
  struct Slot {
    Range samples;
    std::shared_future<void> ready;
    WindowShare share;
  };

  /// Keeps two windows: the one in use and the next. More are held only where a batch spans more.
  void start_batch() {
    const Range samples{step_ * batch_, (step_ + 1) * batch_};
    while (!slots_.empty() && slots_.front().samples.end <= samples.begin) {
      slots_.front().ready.wait();  // a rank that had no sample in it has not waited yet
      idle_.splice(idle_.end(), slots_, slots_.begin());
    }
    while (slots_.size() < 2 || slots_.back().samples.end < samples.end) read_window(samples.begin);

    const Random random(seed_, "augment", step_);
    decoder_.start(mine_.size(), [this, random, first = samples.begin](int64_t index, InputMaker& maker) {
      const int64_t number = first + mine_.begin + index;
      const Slot& slot = *std::ranges::find_if(slots_, [&](const Slot& one) { return one.samples.contains(number); });
      slot.ready.wait();
      const WindowShare::Sample& sample = slot.share.at(number % epoch_samples_);
      const Image& image =
          maker.augmented(slot.share.bytes_of(sample), framing_, augment_, random.fork(mine_.begin + index));
      return DecodedSample{image, sample.label, sample.source_row};
    });
  }

  /// Submits the next window, unless all of it lies before `first_sample` or in the epoch's last partial batch.
  void read_window(int64_t first_sample) {
    Window window = order_.next();
    const int64_t base = window.epoch * epoch_samples_;
    const Range wanted = window.positions.intersect({first_sample - base, epoch_samples_});
    if (wanted.empty()) return;
    // Reserving keeps the vector from doubling. Pages that are never touched cost nothing.
    if (idle_.empty()) idle_.emplace_back().share.bytes.reserve(share_bytes_ + share_bytes_ / 2 + kMaxBlockBytes);
    slots_.splice(slots_.end(), idle_, idle_.begin());
    Slot& slot = slots_.back();
    slot.samples = wanted.shifted(base);
    slot.ready = io_.submit(
        "reading", [this, window = std::move(window), wanted, &slot] { reader_.read(window, wanted, slot.share); });
  }

  DatasetInfo dataset_;
  Framing framing_;
  AugmentSettings augment_;
  uint64_t seed_;
  int64_t batch_;
  int64_t epoch_samples_;
  int64_t share_bytes_;
  Range mine_;
  int64_t step_;  ///< of the batch that is being decoded
  IoQueue& io_;
  SampleOrder order_;
  WindowReader reader_;
  std::list<Slot> slots_;
  std::list<Slot> idle_;
  BatchDecoder decoder_;
};

Loader::Loader(const Deck& deck, const DatasetInfo& dataset, const Communicator& readers, IoQueue& io,
               const Device& device, Range mine, int64_t steps_done) {
  if (deck.train.batch > dataset.images) {
    deck.refuse("train.batch", fmt::format("is more than the {} images of {}. Choose a smaller batch.", dataset.images,
                                           dataset.folder.string()));
  }
  pipeline_ = std::make_unique<Pipeline>(deck, dataset, readers, io, device, mine, steps_done);
}

Loader::~Loader() = default;

Batch Loader::next() { return pipeline_->next(); }

int64_t Loader::bytes_read() const { return pipeline_->reader().bytes_read(); }

bool Loader::reads_were_collective() const { return pipeline_->reader().was_collective(); }

int64_t loader_bytes(const Deck& deck, int readers, int64_t images_of_rank, const DatasetInfo* dataset) {
  const int64_t input_bytes = 3 * deck.data.size * deck.data.size;
  int64_t window = deck.data.window_bytes;
  int64_t batch = 0;
  int64_t picture = input_bytes;
  int64_t tables = 0;
  if (dataset != nullptr) {
    window = largest_window(deck, *dataset);
    batch = weight_of(*dataset) / dataset->images * deck.train.batch;
    picture = 3 * dataset->most_pixels;
    tables = 2 * int64_t{sizeof(int64_t)} * (2 * dataset->blocks.blocks() + 3 * dataset->blocks.shards());
  }
  const auto share = [&](int64_t bytes) { return bytes * images_of_rank / deck.train.batch; };
  const int64_t held = share(2 * window + (batch > window ? batch : 0));
  const int64_t round = std::min(window, kRoundBytes * readers);
  const int64_t in_flight = 2 * std::min(round, round / readers + kMaxBlockBytes) + share(round);
  // Without data.threads the cores are not known here; few ranks have more than eight.
  const int64_t decoding = (deck.data.threads > 0 ? deck.data.threads : 8) * (picture + 2 * input_bytes);
  return held + in_flight + decoding + 2 * images_of_rank * (input_bytes + 16) + tables + kLibraryBytes;
}

}  // namespace throng
