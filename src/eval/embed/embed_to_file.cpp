#include "eval/embed/embed_to_file.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "core/log.hpp"
#include "eval/embed/caption_embedding.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "eval/embed/source_embedding.hpp"

namespace throng {
namespace {

/// The memory in which a rank sorts a data set's embeddings, and so also the size of the largest write to the output.
constexpr int64_t kSortingBytes = 32 * kMiB;
constexpr int64_t kNameSortingBytes = 16 * kMiB;
constexpr int64_t kWriteBytes = 8 * kMiB;

void require_finite(const EmbeddedImage& image) {
  if (std::ranges::all_of(image.embedding, [](float value) { return std::isfinite(value); })) return;
  throw Error("the embedding of row {} is not finite. Try --precision fp32; if that fails too, the model has diverged.",
              image.row);
}

/// The classes that a packed set's rows get.
struct PackedClasses {
  StringTable names;        ///< on rank 0
  int64_t unlabelled = -1;  ///< the label of the images that were packed without any

  /// Collective.
  PackedClasses(const DatasetInfo& dataset, const EmbeddingJob& job) {
    job.ranks.agree_on_root([&] { names = read_class_names(dataset.folder); });
    if (job.label_from == pack::LabelRule::Kind::kAuto) unlabelled = find_unlabelled_class(names, job.ranks);
    if (unlabelled >= 0 && dataset.classes == 1) names = StringTable();
  }
  int64_t label_of(int64_t stored) const { return stored == unlabelled ? -1 : stored; }
};

/// Gathers a rank's rows, which come one by one and in order, into large writes.
class RowWriter {
 public:
  RowWriter(EmbeddingOutput& output, Range rows) : output_(output), end_(rows.end), held_{rows.begin, rows.begin} {}

  void add(std::string_view name, int64_t label, std::span<const float> embedding) {
    output_.add_name(name, label);
    values_.insert(values_.end(), embedding.begin(), embedding.end());
    if (++held_.end < end_ && std::ssize(values_) * size_of(DType::kFloat32) < kWriteBytes) return;
    output_.write(held_, host_buffer(values_, std::ssize(embedding)));
    values_.clear();
    held_.begin = held_.end;
  }

 private:
  EmbeddingOutput& output_;
  int64_t end_;
  Range held_;
  std::vector<float> values_;  ///< [held rows, dimensions]
};

ImageOrigin origin_of(const Path& source) { return {{std::filesystem::absolute(source).lexically_normal().string()}}; }

/// Writes the rows, and returns how many captions were cut.
int64_t write_captions(int64_t captions, const CaptionEmbeddings::Read& read, TextEmbedder& embedder,
                       const EmbeddingJob& job) {
  const int64_t bytes = captions * embedder.dimensions() * size_of(DType::kFloat32);
  job.ranks.agree_on_root([&] { require_space(job.output.scratch(), 2 * bytes); });
  CaptionEmbeddings embedded(captions, read, embedder, job.ranks, job.output.scratch());
  warn_of_cut_captions(embedded.cut(), captions, "captions", embedder.context());

  job.output.create(captions, embedder.dimensions());
  RowWriter writer(job.output, embedded.rows());
  embedded.drain([&](const CaptionRow& caption, std::span<const float> embedding) {
    writer.add(caption.text, caption.label, embedding);
  });
  return embedded.cut();
}

/// Returns the number of classes that the file has. `class_names` are rank 0's. `is_paired` says that each row has a
/// partner in the file of the other side.
int64_t commit(const EmbeddingJob& job, const StringTable& class_names, const ImageOrigin& origin, bool is_paired) {
  if (class_names.size() > 0 && job.label_from != pack::LabelRule::Kind::kNone) {
    job.output.commit(class_names, {job.model, origin});
    return class_names.size();
  }
  log_info("The file has no labels. It can be searched, but gives no metrics{}.", is_paired ? " without --paired" : "");
  job.output.commit({}, {job.model, origin});
  return 0;
}

}  // namespace

EmbeddedCounts embed_to_file(const DatasetInfo& dataset, IoQueue& io, ImageEmbedder& embedder,
                             const EmbeddingJob& job) {
  const Communicator& ranks = job.ranks;
  const PackedClasses classes(dataset, job);
  job.output.create(dataset.images, embedder.dimensions());

  const Partition owners(dataset.images, ranks.size());
  const std::string scratch = job.output.scratch().string();
  RowSorter embeddings(owners[ranks.rank()], embedder.dimensions(), kSortingBytes,
                       fmt::format("{}.{}.{}", scratch, ranks.rank(), getpid()));
  RoutedSorter names(ranks, kNameSortingBytes, scratch + ".sorted");
  const auto take = [&](std::span<const EmbeddedImage> images) {
    for (const EmbeddedImage& image : images) {
      require_finite(image);
      embeddings.add(image);
    }
    names.exchange();
  };
  const auto see_name = [&](const StoredSample& sample, std::string_view name) {
    names.send(owners.owner(sample.source_row), {static_cast<uint64_t>(sample.source_row)},
               {bytes_of(sample.label), as_bytes(name)});
  };
  embed_dataset(dataset, embedder, ranks, io, take, never_break, see_name);

  embeddings.drain([&](const EmbeddedBlock& block) { job.output.write(block.rows, block.embeddings); });
  names.arrived().drain([&](const SortKey& /*row*/, Bytes record) {
    const auto label = take_front<int64_t>(record);
    job.output.add_name(as_text(record), classes.label_of(label));
  });
  return {dataset.images, commit(job, classes.names, origin_of(dataset.folder), dataset.has_captions)};
}

EmbeddedCounts embed_to_file(const ImageSources& sources, ImageEmbedder& embedder, const EmbeddingJob& job) {
  const int64_t dimensions = embedder.dimensions();
  const int64_t row_bytes = dimensions * size_of(DType::kFloat32);
  const Path scratch = job.output.scratch();
  const int64_t expected = check_images(sources, embedder, job.ranks, scratch);
  job.ranks.agree_on_root([&] { require_space(scratch, 2 * expected * row_bytes); });
  SourceEmbeddings embedded(sources, embedder, expected, job.ranks, scratch);

  job.output.create(embedded.images(), dimensions);
  RowWriter writer(job.output, embedded.rows());
  embedded.drain([&](const SourceEmbedding& image) {
    writer.add(sources.stored_name(image.source, image.name), image.label, image.embedding);
  });
  return {embedded.images(), commit(job, embedded.class_names(), sources.origin(), /*is_paired=*/false),
          embedded.skipped()};
}

EmbeddedCounts embed_to_file(const DatasetInfo& dataset, IoQueue& io, TextEmbedder& embedder, const EmbeddingJob& job) {
  const PackedClasses classes(dataset, job);
  StoredImages stored(dataset, io);
  const auto read = [&](int64_t image) {
    const StoredSample& sample = stored.sample(image);
    return CaptionRow{sample.source_row, classes.label_of(sample.label), sample.caption};
  };
  const int64_t cut = write_captions(dataset.images, read, embedder, job);
  return {.rows = dataset.images,
          .classes = commit(job, classes.names, origin_of(dataset.folder), /*is_paired=*/true),
          .cut = cut};
}

EmbeddedCounts embed_to_file(const TextLines& captions, TextEmbedder& embedder, const EmbeddingJob& job) {
  const auto read = [&](int64_t line) { return CaptionRow{.row = line, .text = captions.texts[line]}; };
  const int64_t cut = write_captions(captions.size(), read, embedder, job);
  return {
      .rows = captions.size(), .classes = commit(job, {}, origin_of(captions.file), /*is_paired=*/true), .cut = cut};
}

}  // namespace throng
