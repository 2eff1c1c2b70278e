#include "data/load/evaluation_reader.hpp"

#include <optional>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "data/load/batch_decoder.hpp"
#include "data/load/window_reader.hpp"

namespace throng {
namespace {

/// The shard in which a rank's images start. Ranks without images get a number that no shard has.
int64_t first_shard_of(const BlockTable& table, Range images) {
  return images.empty() ? table.shards() : table.shard_of(table.block_of(images.begin));
}

}  // namespace

class EvaluationReader::Pipeline {
 public:
  Pipeline(DatasetInfo dataset, const Communicator& ranks, IoQueue& io, const Device& device, Framing framing,
           int64_t batch)
      : dataset_(std::move(dataset)),
        mine_(Partition(dataset_.images, ranks.size())[ranks.rank()]),
        next_image_(mine_.begin),
        sharers_(ranks.split(static_cast<int>(first_shard_of(dataset_.blocks, mine_)))),
        framing_(framing),
        batch_(std::min(batch, mine_.size())),
        io_(io),
        decoder_(device, device.threads, batch_, framing.size) {
    if (!mine_.empty() && sharers_.size() > 1) {
      io_.run("evaluation", [this] {
        open(shared_shard_, first_shard_of(dataset_.blocks, mine_), sharers_, h5::ParallelAccess{.collective = false});
      });
    }
    start_batch();
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  ~Pipeline() {
    decoder_.finish();
    io_.run("evaluation", [this] {
      own_shard_.reset();
      shared_shard_.reset();
    });
  }

  int64_t size() const { return mine_.size(); }

  EvaluationBatch next() {
    const EvaluationBatch batch = decoder_.finish();
    start_batch();
    beat();
    return batch;
  }

 private:
  void start_batch() {
    io_.run("evaluation", [this] { gather(); });
    decoder_.start(std::ssize(encoded_.samples), [this](int64_t index, InputMaker& maker) {
      const WindowShare::Sample& sample = encoded_.samples[index];
      return DecodedSample{maker.plain(encoded_.bytes_of(sample), framing_), sample.label, sample.source_row};
    });
  }

  void gather() {
    encoded_.bytes.clear();
    encoded_.samples.clear();
    for (; next_image_ < mine_.end && std::ssize(encoded_.samples) < batch_; ++next_image_) {
      if (!block_images_.contains(next_image_)) read_block(dataset_.blocks.block_of(next_image_));
      const StoredSample& sample = block_.samples[next_image_ - block_images_.begin];
      if (!sample.intact) throw Error("{} fails its checksum. {}", ImageNamer(dataset_)(next_image_), kRepackAdvice);
      encoded_.samples.push_back(
          {next_image_, sample.label, sample.source_row, std::ssize(sample.bytes), std::ssize(encoded_.bytes)});
      encoded_.bytes.insert(encoded_.bytes.end(), sample.bytes.begin(), sample.bytes.end());
    }
  }

  /// `how` is the rest of ShardReader's arguments.
  template <class... How>
  void open(std::optional<ShardReader>& reader, int64_t shard, const How&... how) {
    try {
      reader.emplace(dataset_, shard, how...);
    } catch (const Error& error) {
      throw InputError("{}. {}", describe_shard_fault(dataset_, shard, error), kRepackAdvice);
    }
  }

  const ShardReader& reader_of(int64_t shard) {
    if (shared_shard_ && shared_shard_->shard() == shard) return *shared_shard_;
    if (!own_shard_ || own_shard_->shard() != shard) open(own_shard_, shard);
    return *own_shard_;
  }

  void read_block(int64_t block) {
    reader_of(dataset_.blocks.shard_of(block)).read({&block, 1}, block_);
    block_images_ = dataset_.blocks.images_of(block);
  }

  DatasetInfo dataset_;
  Range mine_;
  int64_t next_image_;
  Communicator sharers_;  ///< the ranks whose images start in the same shard as this one's
  Framing framing_;
  int64_t batch_;
  IoQueue& io_;
  std::optional<ShardReader> shared_shard_;  ///< that shard, if there are several of them
  std::optional<ShardReader> own_shard_;     ///< any other
  BlockContents block_;
  Range block_images_;
  WindowShare encoded_;  ///< the batch that is being decoded
  BatchDecoder decoder_;
};

EvaluationReader::EvaluationReader(const DatasetInfo& dataset, const Communicator& ranks, IoQueue& io,
                                   const Device& device, Framing framing, int64_t batch)
    : pipeline_(std::make_unique<Pipeline>(dataset, ranks, io, device, framing, batch)) {}

EvaluationReader::~EvaluationReader() = default;

int64_t EvaluationReader::size() const { return pipeline_->size(); }

EvaluationBatch EvaluationReader::next() { return pipeline_->next(); }

}  // namespace throng
