#include "data/load/loader.hpp"

#include <algorithm>
#include <deque>

#include "config/deck.hpp"
#include "core/error.hpp"
#include "data/load/batch_decoder.hpp"
#include "data/load/sample_stream.hpp"
#include "formats/text/tokenizer.hpp"

namespace throng {
namespace {

/// An allowance for HDF5's caches and MPI-IO's buffers.
constexpr int64_t kLibraryBytes = 8 * kMiB;
/// Until the data is packed, a stored image is taken to be this many times smaller than the network's input.
constexpr int64_t kUsualCompression = 4;

int64_t stream_bytes(const Deck& deck, int readers, int64_t images_of_rank, const TrainingSet& set) {
  const std::vector<StreamPlan> streams = plan_streams(deck, set);
  const SampleMix mix = mix_of(streams);
  int64_t bytes = 0;
  for (const StreamPlan& stream : streams) {
    bytes += load_of(stream, mix, deck.train.batch, images_of_rank).held_bytes(readers);
  }
  for (const TrainingSet::Part& part : set.parts) {
    bytes += 2 * int64_t{sizeof(int64_t)} * (2 * part.dataset.blocks.blocks() + 4 * part.dataset.blocks.shards());
  }
  return bytes;
}

/// Any of the sets may have a whole round of reads in its buffers.
int64_t unpacked_stream_bytes(const Deck& deck, int readers, int64_t images_of_rank) {
  const int64_t image = deck.data.framing.size.bytes() / kUsualCompression + kSampleOverheadBytes;
  const StreamLoad all{deck.data.window_bytes, image * deck.train.batch, image * images_of_rank, 0};
  return all.held_bytes(readers) + (std::ssize(deck.data.train) - 1) * 2 * (kRoundBytes + kMaxBlockBytes);
}

}  // namespace

/// Samples are numbered through the whole run, so step s (from 0) takes the numbers from s x batch on. The mix says
/// which stream has each of them.
class Loader::Pipeline {
 public:
  Pipeline(const Deck& deck, const TrainingSet& set, const Communicator& readers, IoQueue& io, const Device& device,
           Range mine, int64_t steps_done, const std::vector<View>& views, const Tokenizer* tokenizer)
      : set_(set),
        framing_(deck.data.framing),
        views_(views),
        augment_(deck.augment),
        seed_(deck.seed),
        batch_(deck.train.batch),
        mine_(mine),
        step_(steps_done),
        plans_(plan_streams(deck, set_)),
        mix_(mix_of(plans_)),
        decoder_(device, deck.data.threads > 0 ? static_cast<int>(deck.data.threads) : decoding_threads(device),
                 mine.size(), framing_.size, views, tokenizer) {
    for (int64_t index = 0; index < mix_.sets(); ++index) {
      streams_.emplace_back(deck, plans_[index], mix_, index, readers, io, mine, steps_done);
    }
    start_batch();
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  ~Pipeline() { decoder_.finish(); }

  Batch next() {
    Batch batch = decoder_.finish();
    ++step_;
    start_batch();
    return batch;
  }

  const std::deque<SampleStream>& streams() const { return streams_; }
  const BatchDecoder& decoder() const { return decoder_; }

 private:
  /// Starts to decode the batch of step_.
  void start_batch() {
    for (SampleStream& stream : streams_) stream.prepare(step_);
    const Random random(seed_, "augment", step_);
    const int64_t first = step_ * batch_;
    decoder_.start(mine_.size(), [this, random, first](int64_t index, InputMaker& maker, uint8_t* pixels) {
      const SampleMix::Draw draw = mix_.draw(first + mine_.begin + index);
      const SampleStream::Sample sample = streams_[draw.set].wait_for(draw.number);
      maker.augmented_into(pixels, sample.image, framing_, augment_, random.fork(mine_.begin + index), views_);
      return DecodedSample{sample.label, sample.source_row, sample.caption};
    });
  }

  TrainingSet set_;
  Framing framing_;
  std::vector<View> views_;
  AugmentSettings augment_;
  uint64_t seed_;
  int64_t batch_;  ///< the global batch size
  Range mine_;
  int64_t step_;  ///< of the batch that is being decoded
  std::vector<StreamPlan> plans_;
  SampleMix mix_;
  std::deque<SampleStream> streams_;  ///< one for each of plans_
  BatchDecoder decoder_;
};

Loader::Loader(const Deck& deck, const TrainingSet& set, const Communicator& readers, IoQueue& io, const Device& device,
               Range mine, int64_t steps_done, const std::vector<View>& views, const Tokenizer* tokenizer) {
  require_whole_batch(deck, set);
  pipeline_ = std::make_unique<Pipeline>(deck, set, readers, io, device, mine, steps_done, views, tokenizer);
}

Loader::~Loader() = default;

Batch Loader::next() { return pipeline_->next(); }

int64_t Loader::bytes_read() const {
  int64_t bytes = 0;
  for (const SampleStream& stream : pipeline_->streams()) bytes += stream.reader().bytes_read();
  return bytes;
}

int64_t Loader::cut_captions() const { return pipeline_->decoder().cut_captions(); }

bool Loader::reads_were_collective() const {
  return std::ranges::all_of(pipeline_->streams(),
                             [](const SampleStream& stream) { return stream.reader().was_collective(); });
}

void require_whole_batch(const Deck& deck, const TrainingSet& set) {
  if (deck.train.batch <= set.images) return;
  deck.refuse("train.batch", fmt::format("is more than the {} images of {}. Lower it.", set.images,
                                         set.parts.size() > 1 ? "an epoch" : set.parts[0].dataset.folder.string()));
}

int64_t loader_bytes(const Deck& deck, int readers, int64_t images_of_rank, const TrainingSet* set,
                     const std::vector<View>& views, const Tokenizer* tokenizer) {
  const int64_t input_bytes = deck.data.framing.size.bytes();
  int64_t picture = set != nullptr ? 0 : input_bytes;
  for (size_t i = 0; set != nullptr && i < set->parts.size(); ++i) {
    if (set->parts[i].weight > 0) picture = std::max(picture, 3 * set->parts[i].dataset.most_pixels);
  }
  const int64_t streams = set != nullptr ? stream_bytes(deck, readers, images_of_rank, *set)
                                         : unpacked_stream_bytes(deck, readers, images_of_rank);
  int64_t sample_bytes = input_bytes;
  for (const View& view : views) sample_bytes += view.size.bytes();
  if (tokenizer != nullptr) sample_bytes += (tokenizer->context() + 1) * int64_t{sizeof(int64_t)};
  // Without data.threads the cores are not known here; few ranks have more than eight.
  const int64_t decoding = (deck.data.threads > 0 ? deck.data.threads : 8) * (picture + 2 * sample_bytes);
  return streams + decoding + 2 * images_of_rank * (sample_bytes + 16) + kLibraryBytes;
}

}  // namespace throng
