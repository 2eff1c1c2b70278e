#include "data/load/stored_images.hpp"

#include <xxhash.h>

#include "core/error.hpp"
#include "data/dataset.hpp"

namespace throng {

ContentHash ContentHash::of(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

StoredImages::~StoredImages() {
  io_.run("reading", [this] { shard_.reset(); });
}

const StoredSample& StoredImages::sample(int64_t image) {
  if (!block_images_.contains(image)) {
    open_shard_of(image);
    const int64_t block = dataset_.blocks.block_of(image);
    io_.run("reading", [&] { shard_->read({&block, 1}, block_); });
    block_images_ = dataset_.blocks.images_of(block);
  }
  const StoredSample& sample = block_.samples[image - block_images_.begin];
  if (sample.intact) return sample;
  std::string where;
  io_.run("reading", [&] { where = ImageNamer(dataset_)(image); });
  throw Error("{} fails its checksum. {}", where, kRepackAdvice);
}

std::string_view StoredImages::name(int64_t image) { return names_[open_shard_of(image)]; }

int64_t StoredImages::source_row(int64_t image) {
  const int64_t place = open_shard_of(image);
  return source_rows_.at(place);
}

int64_t StoredImages::open_shard_of(int64_t image) {
  if (!shard_images_.contains(image)) {
    const int64_t shard = dataset_.blocks.shard_of(dataset_.blocks.block_of(image));
    io_.run("reading", [&] {
      try {
        shard_.emplace(dataset_, shard);
        names_ = shard_->names();
        source_rows_ = shard_->source_rows();
      } catch (const Error& error) {
        throw InputError("{}. {}", describe_shard_fault(dataset_, shard, error), kRepackAdvice);
      }
    });
    shard_images_ = dataset_.blocks.images_of(dataset_.blocks.blocks_of(shard));
  }
  return image - shard_images_.begin;
}

}  // namespace throng
