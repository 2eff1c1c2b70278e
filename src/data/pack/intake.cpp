#include "data/pack/intake.hpp"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.hpp"
#include "data/augment/transform.hpp"
#include "data/pack/bad_samples.hpp"
#include "data/pack/image_check.hpp"
#include "formats/archives/names.hpp"

namespace throng::pack {
namespace {

constexpr size_t kBatchSamples = 512;
constexpr int64_t kBatchBytes = 32 * kMiB;
/// The pixels that a rank's threads may decode at once. Pictures beyond one thread's share are decoded one at a time.
constexpr int64_t kSharedPixels = 48'000'000;

/// Hashes a sample's content and not its position, so that a folder and an archive of it are shuffled alike.
uint64_t shuffle_key(const RawSample& sample, uint64_t seed) {
  uint64_t key = seed ^ (sample.salt << 32);
  for (const std::string_view part :
       {file_part(sample.label), file_part(sample.name), std::string_view(sample.bytes)}) {
    key = XXH3_64bits_withSeed(part.data(), part.size(), key);
  }
  return sample.caption.empty() ? key : XXH3_64bits_withSeed(sample.caption.data(), sample.caption.size(), key);
}

std::string reported_name(const Source& source, const std::string& name) {
  const Path path = source.location;
  if (source.kind == SourceKind::kFolder) return (path / name).string();
  if (source.kind == SourceKind::kRecordIo && !name.empty()) return (path.parent_path() / name).string();
  return fmt::format("{}{}{}", source.shown, name.empty() ? "" : ", ", name);
}

}  // namespace

std::string stored_name(const std::vector<Source>& sources, int64_t index, const std::string& name) {
  const Source& source = sources[index];
  if (sources.size() == 1 || source.kind == SourceKind::kRecordIo || source.kind == SourceKind::kPacked) {
    return name;
  }
  if (source.kind == SourceKind::kCommand) return fmt::format("pipe-{}/{}", index + 1, name);
  return fmt::format("{}/{}", source_stem(source.location), name);
}

Intake::Intake(const Options& options, const std::vector<Source>& sources, RunWriter& spool, const Path& scratch,
               const Communicator& ranks, int threads)
    : options_(options),
      sources_(sources),
      naming_(options, sources),
      spool_(spool),
      pictures_(threads),
      workers_(threads, "packing") {
  if (!options.landmarks.empty()) landmarks_.emplace(options.landmarks, options.landmark_columns, scratch, ranks);
}

void Intake::add(Position position, RawSample&& sample) {
  arriving_bytes_ += std::ssize(sample.bytes) + std::ssize(sample.caption);
  arriving_.push_back({position, std::move(sample)});
  if (arriving_.size() >= kBatchSamples || arriving_bytes_ >= kBatchBytes) start_next_batch();
}

void Intake::drain() {
  start_next_batch();
  start_next_batch();
  workers_.wait();
}

void Intake::finish(const Communicator& ranks) const {
  if (landmarks_) landmarks_->warn_of_shared_rows(ranks);
}

/// Stores the batch that was being decoded, and starts on the one that has arrived.
void Intake::start_next_batch() {
  workers_.wait();
  for (Item& item : decoding_) store(item);
  decoding_ = std::exchange(arriving_, {});
  decoding_bytes_ = std::exchange(arriving_bytes_, 0);
  workers_.start(std::ssize(decoding_), [this](int64_t index, int worker) {
    Item& item = decoding_[index];
    try {
      if (item.sample.problem.empty()) decode(item, pictures_[worker]);
    } catch (const InputError& error) {
      item.sample.problem = error.what();
    }
  });
}

void Intake::decode(Item& item, Image& picture) {
  const std::optional<StoredPlace>& stored = item.sample.stored;
  const uint64_t seed = options_.classes.seed;
  const bool stays_unchanged = !landmarks_ && options_.max_side == 0;
  if (stored && stays_unchanged) {
    // It was decoded when it was first packed, and its checksum shows that it is still the same. It is shuffled too.
    item.pixels = stored->most_pixels;
    item.key = seed == 0 ? stored->key : shuffle_key(item.sample, seed);
    return;
  }
  const auto decode_into = [&](Image& memory, int64_t most_pixels) {
    if (stays_unchanged) {
      item.pixels = check_image(as_bytes(item.sample.bytes), memory, most_pixels);
    } else {
      decode_image(as_bytes(item.sample.bytes), memory, most_pixels);
      transform(item, memory);
    }
  };
  try {
    decode_into(picture, kSharedPixels / workers_.size());
  } catch (const TooManyPixels&) {
    const std::scoped_lock lock(large_picture_);
    Image large;
    decode_into(large, kMaxImagePixels);
  }
  item.key = shuffle_key(item.sample, seed);
}

void Intake::transform(Item& item, const Image& picture) const {
  std::optional<Image> changed;
  if (landmarks_) {
    const std::optional<Landmarks> points =
        landmarks_->find(stored_name(sources_, item.position.source, item.sample.name));
    if (!points) throw InputError("the landmarks file has no points for its name");
    require_face_within(picture, *points);
    changed = align_face(picture, *points);
  }
  const Image& whole = changed ? *changed : picture;
  if (const int side = std::max(whole.width, whole.height); options_.max_side > 0 && side > options_.max_side) {
    const double scale = static_cast<double>(options_.max_side) / side;
    const auto shrunk = [scale](int length) { return std::max(1, static_cast<int>(std::lround(length * scale))); };
    Image smaller;
    resize(whole, {0, 0, whole.width, whole.height}, shrunk(whole.width), shrunk(whole.height), smaller,
           Filter::kCubic);
    changed = std::move(smaller);
  }
  const Image& result = changed ? *changed : picture;
  item.pixels = int64_t{result.width} * result.height;
  if (!changed) return;
  const ImageFormat format = image_format(as_bytes(item.sample.bytes));
  const bool lossy = format == ImageFormat::kJpeg || format == ImageFormat::kWebP;
  item.sample.bytes = lossy ? encode_jpeg(result, static_cast<int>(options_.quality)) : encode_png(result);
}

void Intake::store(Item& item) {
  RawSample& sample = item.sample;
  const Source& source = sources_[item.position.source];
  if (!sample.problem.empty()) {
    has_bad_sample_ = true;
    return spool_.add_bad(item.position, bad_line(reported_name(source, sample.name), sample.problem));
  }
  // After a bad sample that may not be skipped the pack will fail, and reads on only to list and count the samples.
  if (has_bad_sample_ && !options_.skip_bad) return spool_.add(item.position, item.key, {}, {}, {}, 0);
  if (options_.captions.wanted) append_caption(sample.bytes, sample.caption);
  spool_.add(item.position, item.key, naming_.key_of(item.position.source, sample),
             stored_name(sources_, item.position.source, sample.name), as_bytes(sample.bytes), item.pixels,
             sample.stored ? sample.stored->source_row : kNoStoredRow);
}

}  // namespace throng::pack
