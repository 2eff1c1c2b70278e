#include "data/load/evaluation_reader.hpp"

#include <algorithm>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"

namespace throng {
namespace {

/// In looking for the wanted images of one batch.
constexpr int64_t kMostImagesPassed = 1 << 14;

/// The shard in which a rank's images start. Ranks without images get a number that no shard has.
int64_t first_shard_of(const BlockTable& table, Range images) {
  return images.empty() ? table.shards() : table.shard_of(table.block_of(images.begin));
}

/// `access` is the rest of ShardReader's arguments, which a collective open has.
template <class... Access>
void open_shard(std::optional<ShardReader>& reader, const DatasetInfo& dataset, int64_t shard,
                const Access&... access) {
  try {
    reader.emplace(dataset, shard, access...);
  } catch (const Error& error) {
    throw InputError("{}. {}", describe_shard_fault(dataset, shard, error), kRepackAdvice);
  }
}

}  // namespace

EvaluationReader::EvaluationReader(DatasetInfo dataset, const Communicator& ranks, IoQueue& io, const Device& device,
                                   Framing framing, int64_t batch, ImageSelection selection)
    : dataset_(std::move(dataset)),
      mine_(Partition(dataset_.images, ranks.size())[ranks.rank()]),
      next_image_(mine_.begin),
      same_start_(ranks.split(static_cast<int>(first_shard_of(dataset_.blocks, mine_)))),
      framing_(framing),
      batch_(std::min(batch, mine_.size())),
      selection_(std::move(selection)),
      io_(io),
      decoder_(device, decoding_threads(device), batch_, framing.size) {
  if (!mine_.empty() && same_start_.size() > 1 && !selection_.skips_damage) {
    io_.run("evaluation", [this] {
      const int64_t shard = first_shard_of(dataset_.blocks, mine_);
      open_shard(shared_shard_, dataset_, shard, same_start_, h5::ParallelAccess{.collective = false});
      read_names(*shared_shard_);  // all who opened it do so together
    });
  }
  start_batch();
}

EvaluationReader::~EvaluationReader() {
  decoder_.finish();
  io_.run("evaluation", [this] {
    own_shard_.reset();
    shared_shard_.reset();
  });
}

Batch EvaluationReader::next() {
  Batch batch = decoder_.finish();
  start_batch();
  beat();
  return batch;
}

void EvaluationReader::start_batch() {
  io_.run("evaluation", [this] { read_batch(); });
  decoder_.start(
      std::ssize(encoded_.samples),
      [this](int64_t index, InputMaker& maker, uint8_t* pixels) {
        const WindowShare::Sample& sample = encoded_.samples[index];
        maker.plain_into(pixels, encoded_.bytes_of(sample), framing_);
        return DecodedSample{sample.label, sample.source_row};
      },
      /*copied=*/DeviceMark());
}

void EvaluationReader::read_batch() {
  encoded_.bytes.clear();
  encoded_.samples.clear();
  const int64_t end = std::min(mine_.end, next_image_ + std::max(batch_, kMostImagesPassed));
  for (; next_image_ < end && std::ssize(encoded_.samples) < batch_; ++next_image_) {
    if (!block_images_.contains(next_image_)) read_block(dataset_.blocks.block_of(next_image_));
    if (block_.samples.empty()) continue;
    const StoredSample& sample = block_.samples[next_image_ - block_images_.begin];
    if (!sample.intact && selection_.skips_damage) continue;
    if (!sample.intact) throw Error("{} fails its checksum. {}", ImageNamer(dataset_)(next_image_), kRepackAdvice);
    if (selection_.is_wanted && !selection_.is_wanted(sample.label)) continue;
    if (selection_.see_name) selection_.see_name(sample, shard_names_[next_image_ - shard_first_image_]);
    encoded_.add({next_image_, sample.label, sample.source_row, std::ssize(sample.bytes)}, sample.bytes);
  }
}

void EvaluationReader::read_block(int64_t block) {
  block_images_ = dataset_.blocks.images_of(block);
  try {
    reader_of(dataset_.blocks.shard_of(block)).read({&block, 1}, block_);
  } catch (const InputError&) {
    if (!selection_.skips_damage) throw;
    block_.samples.clear();
  }
}

const ShardReader& EvaluationReader::reader_of(int64_t shard) {
  if (shared_shard_ && shared_shard_->shard() == shard) return *shared_shard_;
  if (!own_shard_ || own_shard_->shard() != shard) {
    open_shard(own_shard_, dataset_, shard);
    read_names(*own_shard_);
  }
  return *own_shard_;
}

void EvaluationReader::read_names(const ShardReader& shard) {
  if (!selection_.see_name) return;
  const Range images = dataset_.blocks.images_of(dataset_.blocks.blocks_of(shard.shard()));
  shard_first_image_ = images.begin;
  try {
    shard_names_ = shard.names();
  } catch (const Error& error) {
    throw InputError("{} cannot be read: {}. {}", dataset_.shard_path(shard.shard()).string(), error.what(),
                     kRepackAdvice);
  }
}

}  // namespace throng
