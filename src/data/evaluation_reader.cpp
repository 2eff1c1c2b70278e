#include "data/evaluation_reader.hpp"

#include <optional>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "data/batch_decoder.hpp"
#include "data/window_reader.hpp"

namespace throng {

class EvaluationReader::Pipeline {
 public:
  Pipeline(DatasetInfo dataset, Range mine, IoQueue& io, const Device& device, Framing framing, int64_t batch)
      : dataset_(std::move(dataset)),
        mine_(mine),
        next_image_(mine.begin),
        framing_(framing),
        batch_(std::min(batch, mine.size())),
        io_(io),
        decoder_(device, device.threads, batch_, framing.size) {
    start_batch();
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  ~Pipeline() {
    decoder_.finish();
    io_.run("evaluation", [this] { shard_.reset(); });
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

  void read_block(int64_t block) {
    const int64_t shard = dataset_.blocks.shard_of(block);
    if (!shard_ || shard_->shard() != shard) {
      if (const std::string fault = shard_fault(dataset_, shard); !fault.empty()) {
        throw InputError("{}. {}", fault, kRepackAdvice);
      }
      shard_.emplace(dataset_, shard);
    }
    shard_->read({&block, 1}, block_);
    block_images_ = dataset_.blocks.images_of(block);
  }

  DatasetInfo dataset_;
  Range mine_;
  int64_t next_image_;
  Framing framing_;
  int64_t batch_;
  IoQueue& io_;
  std::optional<ShardReader> shard_;
  BlockContents block_;
  Range block_images_;
  WindowShare encoded_;  ///< the batch that is being decoded
  BatchDecoder decoder_;
};

EvaluationReader::EvaluationReader(const DatasetInfo& dataset, const Communicator& ranks, IoQueue& io,
                                   const Device& device, Framing framing, int64_t batch)
    : pipeline_(std::make_unique<Pipeline>(dataset, Partition(dataset.images, ranks.size())[ranks.rank()], io, device,
                                           framing, batch)) {}

EvaluationReader::~EvaluationReader() = default;

int64_t EvaluationReader::size() const { return pipeline_->size(); }

EvaluationBatch EvaluationReader::next() { return pipeline_->next(); }

}  // namespace throng
