#include "eval/embed/embed_to_file.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "core/log.hpp"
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

/// The label of a packed set's images that were packed without any, or -1. `class_names` are rank 0's. Collective.
int64_t find_unlabelled_class(const StringTable& class_names, const EmbeddingJob& job) {
  int64_t found = -1;
  for (int64_t label = 0; job.label_from == pack::LabelRule::Kind::kAuto && label < class_names.size(); ++label) {
    if (class_names[label] == pack::kUnlabelled) found = label;
  }
  if (found >= 0) log_info("Images that were packed as \"{}\" have no labels.", pack::kUnlabelled);
  return job.ranks.all_reduce(found, Reduction::kMax);
}

/// Returns the number of classes that the file has. `class_names` are rank 0's.
int64_t commit(const EmbeddingJob& job, const StringTable& class_names, const ImageOrigin& origin) {
  if (class_names.size() > 0 && job.label_from != pack::LabelRule::Kind::kNone) {
    job.output.commit(class_names, {job.model, origin});
    return class_names.size();
  }
  log_info("The file has no labels. It can be searched, but gives no metrics.");
  job.output.commit({}, {job.model, origin});
  return 0;
}

}  // namespace

EmbeddedCounts embed_to_file(const DatasetInfo& dataset, IoQueue& io, const EmbeddingJob& job) {
  const Communicator& ranks = job.ranks;
  StringTable class_names;
  ranks.agree_on_root([&] { class_names = read_class_names(dataset.folder); });
  const int64_t unlabelled = find_unlabelled_class(class_names, job);
  if (unlabelled >= 0 && dataset.classes == 1) class_names = StringTable();
  job.output.create(dataset.images, job.embedder.dimensions());

  const Partition owners(dataset.images, ranks.size());
  const std::string scratch = job.output.scratch().string();
  RowSorter embeddings(owners[ranks.rank()], job.embedder.dimensions(), kSortingBytes,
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
  embed_dataset(dataset, job.embedder, ranks, io, take, never_break, see_name);

  embeddings.drain([&](const EmbeddedBlock& block) { job.output.write(block.rows, block.embeddings); });
  names.arrived().drain([&](const SortKey& /*row*/, Bytes record) {
    const auto label = take_front<int64_t>(record);
    job.output.add_name(as_text(record), label == unlabelled ? -1 : label);
  });
  const ImageOrigin origin{{std::filesystem::absolute(dataset.folder).lexically_normal().string()}};
  return {dataset.images, commit(job, class_names, origin)};
}

EmbeddedCounts embed_to_file(const ImageSources& sources, const EmbeddingJob& job) {
  const int64_t dimensions = job.embedder.dimensions();
  const int64_t row_bytes = dimensions * size_of(DType::kFloat32);
  const Path scratch = job.output.scratch();
  const int64_t expected = check_images(sources, job.embedder, job.ranks, scratch);
  job.ranks.agree_on_root([&] { require_space(scratch, 2 * expected * row_bytes); });
  SourceEmbeddings embedded(sources, job.embedder, expected, job.ranks, scratch);

  job.output.create(embedded.images(), dimensions);
  std::vector<float> unwritten;
  Range rows{embedded.rows().begin, embedded.rows().begin};
  embedded.drain([&](const SourceEmbedding& image) {
    job.output.add_name(sources.stored_name(image.source, image.name), image.label);
    unwritten.insert(unwritten.end(), image.embedding.begin(), image.embedding.end());
    if (++rows.end < embedded.rows().end && rows.size() * row_bytes < kWriteBytes) return;
    job.output.write(rows, host_buffer(unwritten, dimensions));
    unwritten.clear();
    rows.begin = rows.end;
  });
  return {embedded.images(), commit(job, embedded.class_names(), sources.origin()), embedded.skipped()};
}

}  // namespace throng
