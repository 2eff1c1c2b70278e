#include "io/shard_file.hpp"

#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "core/error.hpp"
#include "io/string_parts.hpp"
#include "io/write_behind.hpp"

namespace throng {
namespace {

constexpr const char* kFormat = "throng-shard";
constexpr int64_t kTransferBytes = 8 * kMiB;

/// How many entries of `offsets` a sample has. Its caption lies behind its image in `bytes`, so that both arrive in the
/// reads that images alone would take.
int64_t offsets_per_sample(bool has_captions) { return has_captions ? 2 : 1; }

int64_t stored_bytes(const SampleToStore& sample) { return std::ssize(sample.bytes) + std::ssize(sample.caption); }

/// Covers the label, the source row and the caption too, so that no part of a sample can change unnoticed.
template <class Sample>
int64_t sample_checksum(const Sample& sample) {
  const uint64_t seed = (static_cast<uint64_t>(sample.label) << 32) + static_cast<uint64_t>(sample.source_row);
  const uint64_t of_image = XXH3_64bits_withSeed(sample.bytes.data(), sample.bytes.size(), seed);
  if (sample.caption.empty()) return static_cast<int64_t>(of_image);
  return static_cast<int64_t>(XXH3_64bits_withSeed(sample.caption.data(), sample.caption.size(), of_image));
}

int64_t checksum_of(const StringTable& names) {
  const uint64_t seed = XXH3_64bits(names.offsets.data(), names.offsets.size() * sizeof(int64_t));
  return static_cast<int64_t>(XXH3_64bits_withSeed(names.bytes.data(), names.bytes.size(), seed));
}

void write_images(const h5::File& file, std::span<const SampleToStore> samples, int64_t total_bytes) {
  const h5::Dataset stored = file.create_dataset("bytes", DType::kUInt8, {total_bytes});
  const WriteBehind disk(file.path());
  std::vector<std::byte> pending;
  int64_t written = 0;
  for (const SampleToStore& sample : samples) {
    pending.insert(pending.end(), sample.bytes.begin(), sample.bytes.end());
    const std::span<const std::byte> caption = std::as_bytes(std::span(sample.caption));
    pending.insert(pending.end(), caption.begin(), caption.end());
    if (std::ssize(pending) < kTransferBytes && &sample != &samples.back()) continue;
    stored.write({written, written + std::ssize(pending)}, host_buffer(pending));
    disk.start();
    written += std::ssize(pending);
    pending.clear();
  }
}

void cut_into_blocks(std::span<const SampleToStore> samples, int64_t block_bytes, ShardSummary& summary) {
  int64_t room = 0;
  for (const SampleToStore& sample : samples) {
    const int64_t weight = stored_bytes(sample) + kSampleOverheadBytes;
    if (weight > room) {
      summary.block_images.push_back(0);
      summary.block_bytes.push_back(0);
      room = block_bytes;
    }
    room -= weight;
    ++summary.block_images.back();
    summary.block_bytes.back() += stored_bytes(sample);
  }
}

h5::File open_alone(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) throw Error("it is missing");
  return h5::File::open(path);
}

/// Joins `range` to the last one where they touch: HDF5 is slow with many.
void append_range(std::vector<Range>& ranges, Range range) {
  if (!ranges.empty() && ranges.back().end == range.begin) {
    ranges.back().end = range.end;
  } else {
    ranges.push_back(range);
  }
}

h5::Dataset open_list(const h5::File& file, const std::string& name) {
  h5::Dataset list = file.dataset(name);
  std::error_code unknown;
  if (list.shape().size() != 1 ||
      static_cast<uintmax_t>(list.rows()) > std::filesystem::file_size(file.path(), unknown)) {
    throw Error("its array \"{}\" has an impossible shape", name);
  }
  return list;
}

void read_whole(const h5::Dataset& list, Buffer to) {
  for (const Range rows : chunks({0, to.rows}, kTransferBytes)) list.read(rows, to.slice(rows));
}

}  // namespace

void write_list(const h5::File& file, const std::string& name, Buffer values) {
  const h5::Dataset list = file.create_dataset(name, values.type, {values.rows});
  for (const Range rows : chunks({0, values.rows}, kTransferBytes)) list.write(rows, values.slice(rows));
}

std::vector<int64_t> read_list(const h5::File& file, const std::string& name) {
  const h5::Dataset list = open_list(file, name);
  std::vector<int64_t> values(list.rows());
  read_whole(list, host_buffer(values));
  return values;
}

StringTable read_strings(const h5::File& file, const std::string& name) {
  const h5::Dataset bytes = open_list(file, name + "_bytes");
  StringTable strings{std::string(bytes.rows(), '\0'), read_list(file, name + "_offsets")};
  read_whole(bytes, host_buffer(std::span(strings.bytes)));
  const std::vector<int64_t>& offsets = strings.offsets;
  if (offsets.empty() || offsets.front() != 0 || offsets.back() != bytes.rows() || !std::ranges::is_sorted(offsets) ||
      checksum_of(strings) != file.integer_attribute(name + "_checksum")) {
    throw Error("its names fail their checksum");
  }
  return strings;
}

ShardSummary write_shard(const Path& path, std::span<const SampleToStore> samples, int64_t block_bytes) {
  std::vector<int64_t> offsets{0};
  std::vector<int64_t> labels;
  std::vector<int64_t> source_rows;
  std::vector<int64_t> checksums;
  StringTable names;
  const bool has_captions = !samples.empty() && !samples.front().caption.empty();
  for (const SampleToStore& sample : samples) {
    require(sample.caption.empty() != has_captions, "all samples of a shard must have a caption, or none");
    offsets.push_back(offsets.back() + std::ssize(sample.bytes));
    if (has_captions) offsets.push_back(offsets.back() + std::ssize(sample.caption));
    labels.push_back(sample.label);
    source_rows.push_back(sample.source_row);
    checksums.push_back(sample_checksum(sample));
    names.push_back(sample.name);
  }
  ShardSummary summary{static_cast<int64_t>(XXH3_64bits(checksums.data(), checksums.size() * sizeof(int64_t)))};
  cut_into_blocks(samples, block_bytes, summary);

  h5::File file = h5::File::create(path);
  file.set_attribute("format", kFormat);
  file.set_attribute("version", dataset_version(has_captions));
  file.set_attribute("digest", summary.digest);
  write_list(file, "offsets", host_buffer(offsets));
  write_list(file, "labels", host_buffer(labels));
  write_list(file, "source_rows", host_buffer(source_rows));
  write_list(file, "checksums", host_buffer(checksums));
  write_string_parts(file, "name", {1, [&](int64_t /*index*/) { return names; }});
  write_images(file, samples, offsets.back());
  file.close();
  sync_to_disk(path);
  return summary;
}

ShardReader::ShardReader(const DatasetInfo& dataset, int64_t shard)
    : ShardReader(dataset, shard, open_alone(dataset.shard_path(shard))) {}

ShardReader::ShardReader(const DatasetInfo& dataset, int64_t shard, const Communicator& ranks,
                         const h5::ParallelAccess& access)
    : ShardReader(dataset, shard, h5::File::open(dataset.shard_path(shard), ranks, access)) {}

ShardReader::ShardReader(const DatasetInfo& dataset, int64_t shard, h5::File file)
    : dataset_(dataset),
      shard_(shard),
      file_(std::move(file)),
      bytes_(file_.dataset("bytes")),
      offsets_(file_.dataset("offsets")),
      labels_(file_.dataset("labels")),
      source_rows_(file_.dataset("source_rows")),
      checksums_(file_.dataset("checksums")) {
  const Range blocks = dataset.blocks.blocks_of(shard);
  const int64_t images = dataset.blocks.images_of(blocks).size();
  const auto holds = [](const h5::Dataset& list, int64_t rows) { return list.shape() == std::vector{rows}; };
  if (file_.integer_attribute("digest") != dataset.shard_digests[shard]) throw Error("it is from another data set");
  if (!holds(bytes_, dataset.blocks.bytes_of(blocks).size()) ||
      !holds(offsets_, images * offsets_per_sample(dataset.has_captions) + 1) || !holds(labels_, images) ||
      !holds(source_rows_, images) || !holds(checksums_, images)) {
    throw Error("its arrays do not have the sizes that the index gives");
  }
}

void ShardReader::read(std::span<const int64_t> blocks, BlockContents& contents) const {
  const BlockTable& table = dataset_.blocks;
  const int64_t first_image = table.images_of(table.blocks_of(shard_)).begin;
  const int64_t first_byte = table.bytes_of(table.blocks_of(shard_)).begin;
  std::vector<Range> rows;
  std::vector<Range> extents;
  int64_t count = 0;
  int64_t total_bytes = 0;
  for (const int64_t block : blocks) {
    append_range(rows, table.images_of(block).shifted(-first_image));
    append_range(extents, table.bytes_of(block).shifted(-first_byte));
    count += table.images_of(block).size();
    total_bytes += table.bytes_of(block).size();
  }
  const auto column = [&](const h5::Dataset& list) {
    std::vector<int64_t> values(count);
    list.read(rows, host_buffer(values));
    return values;
  };
  const int64_t stride = offsets_per_sample(dataset_.has_captions);
  std::vector<Range> offset_rows = rows;
  for (Range& range : offset_rows) range = {range.begin * stride, range.end * stride};
  std::vector<int64_t> offsets(count * stride);
  offsets_.read(offset_rows, host_buffer(offsets));
  const std::vector<int64_t> labels = column(labels_);
  const std::vector<int64_t> source_rows = column(source_rows_);
  const std::vector<int64_t> checksums = column(checksums_);
  if (std::ssize(contents.bytes) < total_bytes) contents.bytes.resize(total_bytes);
  bytes_.read(extents, host_buffer(contents.bytes));

  contents.samples.clear();
  std::span<const std::byte> rest = contents.bytes;
  for (const int64_t block : blocks) {
    const Range images = table.images_of(block);
    const Range extent = table.bytes_of(block).shifted(-first_byte);
    for (int64_t image = images.begin; image < images.end; ++image) {
      const size_t i = contents.samples.size();
      const Range place{offsets[i * stride], image + 1 < images.end ? offsets[(i + 1) * stride] : extent.end};
      const int64_t image_end = dataset_.has_captions ? offsets[i * stride + 1] : place.end;
      StoredSample& sample = contents.samples.emplace_back(StoredSample{image, labels[i], source_rows[i]});
      if (!extent.contains(place.begin) || image_end <= place.begin || place.end < image_end ||
          place.end > extent.end) {
        continue;
      }
      sample.bytes = rest.subspan(place.begin - extent.begin, image_end - place.begin);
      sample.caption = {reinterpret_cast<const char*>(sample.bytes.data() + sample.bytes.size()),
                        static_cast<size_t>(place.end - image_end)};
      sample.intact = sample_checksum(sample) == checksums[i] && Range{0, dataset_.classes}.contains(sample.label) &&
                      Range{0, dataset_.images}.contains(sample.source_row);
    }
    rest = rest.subspan(extent.size());
  }
}

StringTable ShardReader::names() const {
  StringTable names = read_strings(file_, "name");
  if (names.size() != labels_.rows()) throw Error("it has {} names for {} images", names.size(), labels_.rows());
  return names;
}

std::vector<int64_t> ShardReader::source_rows() const { return read_list(file_, "source_rows"); }

std::vector<int64_t> ShardReader::labels() const { return read_list(file_, "labels"); }

std::vector<int64_t> ShardReader::image_bytes() const {
  const std::vector<int64_t> offsets = read_list(file_, "offsets");
  std::vector<int64_t> sizes;
  // Damaged offsets may be any numbers, and unsigned ones wrap where signed ones would overflow.
  for (size_t i = 0; i + 1 < offsets.size(); i += offsets_per_sample(dataset_.has_captions)) {
    sizes.push_back(static_cast<int64_t>(static_cast<uint64_t>(offsets[i + 1]) - offsets[i]));
  }
  return sizes;
}

std::string shard_fault(const DatasetInfo& dataset, int64_t shard) {
  try {
    const ShardReader reader(dataset, shard);
    return {};
  } catch (const Error& error) {
    return describe_shard_fault(dataset, shard, error);
  }
}

std::string quick_shard_fault(const DatasetInfo& dataset, int64_t shard) {
  const Path path = dataset.shard_path(shard);
  std::error_code error;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(path, error));
  const bool is_as_packed = !error && !dataset.shard_file_bytes.empty() && bytes == dataset.shard_file_bytes[shard];
  // Another size need not be a fault: HDF5's tools may have rewritten the file.
  return is_as_packed && access(path.c_str(), R_OK) == 0 ? "" : shard_fault(dataset, shard);
}

std::string describe_shard_fault(const DatasetInfo& dataset, int64_t shard, const std::exception& error) {
  const Path path = dataset.shard_path(shard);
  const Range images = dataset.blocks.images_of(dataset.blocks.blocks_of(shard));
  std::error_code unknown;
  const bool is_missing = !std::filesystem::exists(path, unknown) && !unknown;
  std::string reason = is_missing ? "it is missing" : error.what();
  if (const auto* failure = dynamic_cast<const FileError*>(&error); failure != nullptr && !is_missing) {
    reason = fmt::format("{}. It may well be whole, so check its permissions and its file system first",
                         std::strerror(failure->cause()));
  }
  return fmt::format("{}, with images {} to {}, cannot be read: {}", path.string(), images.begin, images.end - 1,
                     reason);
}

std::string ImageNamer::operator()(int64_t image) {
  const BlockTable& table = dataset_.blocks;
  if (const int64_t shard = table.shard_of(table.block_of(image)); shard != shard_) {
    shard_ = shard;
    try {
      names_ = ShardReader(dataset_, shard).names();
    } catch (const Error&) {
      names_ = {};
    }
  }
  const int64_t row = image - table.images_of(table.blocks_of(shard_)).begin;
  return fmt::format("{}, image {} ({})", dataset_.shard_path(shard_).string(), image,
                     row < names_.size() ? names_[row] : "its name is lost");
}

}  // namespace throng
