#include "eval/embed/dataset_embedding.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <optional>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "data/load/evaluation_reader.hpp"
#include "eval/embed/embedding_exchange.hpp"
#include "formats/tensors/npy.hpp"
#include "io/hdf5_strings.hpp"

namespace throng {
namespace {

/// A larger data set's file gets no `names`, since rank 0 would need gigabytes to hold them.
constexpr int64_t kMostNamedImages = 10'000'000;
/// The memory in which a rank sorts its embeddings, and so also the size of the largest write to the output.
constexpr int64_t kSortingBytes = 32 * kMiB;

/// What is kept of a batch until its embeddings arrive, by when the reader has moved on.
struct BatchNames {
  std::vector<int64_t> rows;
  std::vector<int64_t> labels;

  explicit BatchNames(const Batch& batch)
      : rows(batch.ids.as<int64_t>(), batch.ids.as<int64_t>() + batch.size()),
        labels(batch[kLabel].as<int64_t>(), batch[kLabel].as<int64_t>() + batch.size()) {}
  int64_t size() const { return std::ssize(rows); }
};

void require_finite(std::span<const EmbeddedImage> images) {
  for (const EmbeddedImage& image : images) {
    if (std::ranges::all_of(image.embedding, [](float value) { return std::isfinite(value); })) continue;
    throw Error(
        "the embedding of row {} is not finite. Try --precision fp32; if that fails too, the model has diverged.",
        image.row);
  }
}

/// Embeds the data set, and then gives `write` this rank's rows of the file at `path` in large blocks. Ranks may get
/// different numbers of blocks.
void embed_in_order(const DatasetInfo& dataset, ImageEmbedder& embedder, const Communicator& ranks, IoQueue& io,
                    const Path& path, const std::function<void(const EmbeddedBlock&)>& write) {
  RowSorter sorter(Partition(dataset.images, ranks.size())[ranks.rank()], embedder.dimensions(), kSortingBytes,
                   fmt::format("{}.{}.{}", path.string(), ranks.rank(), getpid()));
  embed_dataset(dataset, embedder, ranks, io, [&](std::span<const EmbeddedImage> images) {
    require_finite(images);
    for (const EmbeddedImage& image : images) sorter.add(image);
  });
  sorter.drain(write);
}

void write_npy(const DatasetInfo& dataset, ImageEmbedder& embedder, const Communicator& ranks, IoQueue& io,
               const Path& path) {
  const std::string header = npy_header(dataset.images, embedder.dimensions());
  const auto check = [&](const std::ostream& stream) {
    if (!stream) throw FileError("cannot write " + path.string(), errno);
  };
  ranks.agree_on_root([&] { check(std::ofstream(path, std::ios::binary) << header << std::flush); });
  std::fstream file(path, std::ios::binary | std::ios::in | std::ios::out);
  const int64_t row_bytes = embedder.dimensions() * size_of(DType::kFloat32);
  embed_in_order(dataset, embedder, ranks, io, path, [&](const EmbeddedBlock& block) {
    file.seekp(std::ssize(header) + block.rows.begin * row_bytes);
    check(file.write(static_cast<const char*>(block.embeddings.data), block.rows.size() * row_bytes));
  });
  file.close();
  check(file);
  sync_to_disk(path);
}

void write_hdf5(const DatasetInfo& dataset, ImageEmbedder& embedder, const Communicator& ranks, IoQueue& io,
                const Path& path) {
  const Communicator writers = ranks.duplicate();
  std::optional<h5::File> file;
  std::optional<h5::Dataset> embeddings;
  std::optional<h5::Dataset> labels;
  io.run("evaluation", [&] {
    file = h5::File::create(path, writers, {.collective = false});
    embeddings = file->create_dataset("embeddings", DType::kFloat32, {dataset.images, embedder.dimensions()});
    labels = file->create_dataset("labels", DType::kInt64, {dataset.images});
  });
  embed_in_order(dataset, embedder, ranks, io, path, [&](const EmbeddedBlock& block) {
    io.run("evaluation", [&] {
      embeddings->write(block.rows, block.embeddings);
      labels->write(block.rows, block.labels);
    });
  });
  io.run("evaluation", [&] {
    embeddings.reset();
    labels.reset();
    file->close();
    writers.agree_on_root([&] {
      h5::File alone = h5::File::open_to_extend(path);
      h5::write_strings(alone, "class_names", class_names(dataset));
      if (dataset.images <= kMostNamedImages) h5::write_strings(alone, "names", source_names(dataset));
      alone.close();
    });
  });
}

}  // namespace

void embed_dataset(const DatasetInfo& dataset, ImageEmbedder& embedder, const Communicator& ranks, IoQueue& io,
                   const std::function<void(std::span<const EmbeddedImage>)>& take, const BreakPoint& may_break) {
  EvaluationReader reader(dataset, ranks, io, embedder.device(), embedder.framing(), embedder.batch());
  const Partition owners(dataset.images, ranks.size());
  const int64_t dimensions = embedder.dimensions();
  Progress progress("Embedding", dataset.images);
  int64_t done = 0;
  const auto deliver = [&](const BatchNames& batch, std::span<float> embeddings) {
    std::vector<EmbeddedImage> images;
    for (int64_t i = 0; i < batch.size(); ++i) {
      const std::span<float> embedding = embeddings.subspan(i * dimensions, dimensions);
      normalise(embedding);
      images.push_back({batch.rows[i], batch.labels[i], embedding});
    }
    const auto owner = [&](const EmbeddedImage& image) { return owners.owner(image.row); };
    exchange_embeddings(std::move(images), dimensions, owner, ranks, take);
    progress.update(done += ranks.all_reduce(batch.size(), Reduction::kSum));
  };
  // Every rank takes as many batches as the one with the most images, since delivering a batch is collective.
  for (int64_t first = 0; first < owners.largest(); first += embedder.batch()) {
    may_break();
    const Batch batch = reader.next();
    embedder.submit(batch[kPixels], std::bind_front(deliver, BatchNames(batch)));
  }
  embedder.finish();
  require(done == dataset.images, "the reader must give every image of the data set");
}

std::vector<uint8_t> sample_dataset(const DatasetInfo& dataset, int64_t count, Framing framing,
                                    const Communicator& ranks, IoQueue& io, const Device& device) {
  EvaluationReader reader(dataset, ranks, io, device, framing, count);
  const Buffer pixels = reader.next()[kPixels];
  return {pixels.as<uint8_t>(), pixels.as<uint8_t>() + pixels.size()};
}

DatasetInfo open_whole_dataset(const Path& folder, const Communicator& ranks, IoQueue& io) {
  DatasetInfo dataset;
  const Communicator readers = ranks.duplicate();
  io.run("start-up", [&] {
    dataset = open_dataset(folder, readers);
    require_shards(dataset, readers);
  });
  return dataset;
}

void write_dataset_embeddings(const DatasetInfo& dataset, ImageEmbedder& embedder, const Communicator& ranks,
                              IoQueue& io, const Path& out) {
  ranks.agree_on_root([&] { require_space(out, dataset.images * embedder.dimensions() * size_of(DType::kFloat32)); });
  (is_named_hdf5(out) ? write_hdf5 : write_npy)(dataset, embedder, ranks, io, out);
}

bool is_named_hdf5(const Path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".h5" || extension == ".hdf5";
}

}  // namespace throng
