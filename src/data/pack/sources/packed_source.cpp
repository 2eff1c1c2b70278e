// Reads a packed data set, in its stored order. Each sample says where it stood in the set's own source.
#include <optional>

#include "core/error.hpp"
#include "core/partition.hpp"
#include "data/dataset.hpp"
#include "data/pack/shuffle.hpp"
#include "data/pack/sources/source.hpp"
#include "io/shard_file.hpp"

namespace throng::pack {
namespace {

/// A rank that takes a piece reads all of its shard's names, so the pieces are few.
constexpr int64_t kPiecesInShard = 16;

class PackedShard {
 public:
  PackedShard(const DatasetInfo& dataset, const StringTable& class_names, int64_t shard, const ReadRequest& request)
      : dataset_(dataset),
        class_names_(class_names),
        shard_(shard),
        images_(dataset.blocks.images_of(dataset.blocks.blocks_of(shard))),
        names_only_(request.names_only),
        keeps_captions_(request.captions.wanted) {}

  void read(int64_t block, int64_t piece, const Sink& sink) {
    const std::string problem = load(block);
    const Range images = dataset_.blocks.images_of(block);
    for (int64_t image = images.begin; image < images.end; ++image) {
      RawSample sample{.piece = piece, .problem = problem};
      sample.progress = static_cast<double>(image) / static_cast<double>(dataset_.images);
      sample.name = names_.size() > 0 ? std::string(names_[image - images_.begin]) : fmt::format("image {}", image);
      if (problem.empty()) fill(contents_.samples[image - images.begin], sample);
      sink(std::move(sample));
    }
  }

 private:
  std::string file_name() const { return dataset_.shard_path(shard_).filename().string(); }

  /// Brings a block's samples into contents_. Returns why it cannot, or an empty string.
  std::string load(int64_t block) {
    try {
      if (names_.size() == 0) open();
      if (names_only_) {
        list(dataset_.blocks.images_of(block));
      } else {
        reader_->read({&block, 1}, contents_);
      }
      return {};
    } catch (const FileError&) {
      throw;  // the shard may well be whole, so its images must not be skipped as bad
    } catch (const Error& error) {
      return fmt::format("{} cannot be read ({})", file_name(), error.what());
    }
  }

  void open() {
    reader_.emplace(dataset_, shard_);
    if (names_only_) {
      labels_ = throng::read_list(h5::File::open(dataset_.shard_path(shard_)), "labels");
      rows_ = reader_->source_rows();
    }
    names_ = reader_->names();
  }

  /// Without an image's bytes its checksum cannot be tested, but its label and row must still be safe to use.
  void list(Range images) {
    contents_.samples.clear();
    for (int64_t image = images.begin; image < images.end; ++image) {
      const int64_t label = labels_[image - images_.begin];
      const int64_t row = rows_[image - images_.begin];
      const bool is_in_range = Range{0, dataset_.classes}.contains(label) && Range{0, dataset_.images}.contains(row);
      contents_.samples.push_back({.image = image, .label = label, .source_row = row, .intact = is_in_range});
    }
  }

  void fill(const StoredSample& stored, RawSample& sample) const {
    if (!stored.intact) {
      sample.problem = fmt::format("it fails its checksum (image {}, in {})", stored.image, file_name());
      return;
    }
    sample.label = class_names_[stored.label];
    sample.bytes = as_text(stored.bytes);
    if (keeps_captions_) sample.caption = stored.caption;
    const uint64_t key = Shuffle::key_at(dataset_.shard_numbers[shard_], dataset_.shard_numbers.back() + 1,
                                         stored.image - images_.begin, images_.size());
    sample.stored = {stored.source_row, stored.label, key, dataset_.most_pixels};
  }

  const DatasetInfo& dataset_;
  const StringTable& class_names_;
  int64_t shard_;
  Range images_;
  bool names_only_;
  bool keeps_captions_;
  std::optional<ShardReader> reader_;
  StringTable names_;            ///< [images]; empty until the shard is open
  std::vector<int64_t> labels_;  ///< [images] this and the next only under names_only_
  std::vector<int64_t> rows_;
  BlockContents contents_;
};

}  // namespace

void read_packed(const Source& source, const ReadRequest& request, const Sink& sink) {
  if (request.labels.uses_file()) {
    throw InputError("{} is a packed data set, whose images have no label files. Leave out --label-from.",
                     source.shown);
  }
  if (request.labels.kind() == LabelRule::Kind::kAuto) request.say("which is packed, the classes keep their names");
  const DatasetInfo dataset = open_dataset(source.location);
  if (dataset.has_captions)
    request.say(request.captions.wanted ? "the captions are kept" : "the captions are not read");
  const StringTable class_names = read_class_names(dataset.folder);
  if (class_names.size() != dataset.classes) {
    throw InputError("{} has {} names for {} classes. {}", source.shown, class_names.size(), dataset.classes,
                     kRepackAdvice);
  }
  for (int64_t shard = 0; shard < dataset.blocks.shards(); ++shard) {
    PackedShard reader(dataset, class_names, shard, request);
    const Range blocks = dataset.blocks.blocks_of(shard);
    const Partition parts(blocks.size(), kPiecesInShard);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const int64_t piece = shard * kPiecesInShard + parts.owner(block - blocks.begin);
      if (request.takes(piece)) reader.read(block, piece, sink);
    }
  }
}

}  // namespace throng::pack
