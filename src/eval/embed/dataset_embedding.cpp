#include "eval/embed/dataset_embedding.hpp"

#include <algorithm>

#include "comm/gather.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "data/pack/sources/labels.hpp"
#include "eval/embed/embedding_exchange.hpp"

namespace throng {
namespace {

/// What is kept of a batch until its embeddings arrive, by when the reader has moved on.
struct BatchNames {
  std::vector<int64_t> rows;
  std::vector<int64_t> labels;

  explicit BatchNames(const Batch& batch)
      : rows(batch.ids.as<int64_t>(), batch.ids.as<int64_t>() + batch.size()),
        labels(batch[kLabel].as<int64_t>(), batch[kLabel].as<int64_t>() + batch.size()) {}
  int64_t size() const { return std::ssize(rows); }
};

}  // namespace

void embed_dataset(const DatasetInfo& dataset, ImageEmbedder& embedder, const Communicator& ranks, IoQueue& io,
                   const std::function<void(std::span<const EmbeddedImage>)>& take, const BreakPoint& may_break,
                   const SeeName& see_name) {
  EvaluationReader reader(dataset, ranks, io, embedder.device(), embedder.framing(), embedder.batch(),
                          {.see_name = see_name});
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

std::vector<float> embed_on_every_rank(const DatasetInfo& dataset, ImageEmbedder& embedder, const Communicator& ranks,
                                       IoQueue& io, const BreakPoint& may_break) {
  const int64_t dimensions = embedder.dimensions();
  const Range mine = Partition(dataset.images, ranks.size())[ranks.rank()];
  std::vector<float> values(mine.size() * dimensions);
  const auto keep = [&](std::span<const EmbeddedImage> arrived) {
    for (const EmbeddedImage& image : arrived) {
      std::ranges::copy(image.embedding, values.begin() + (image.row - mine.begin) * dimensions);
    }
  };
  embed_dataset(dataset, embedder, ranks, io, keep, may_break);
  return gather_rows(ranks, values, dimensions);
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

int64_t find_unlabelled_class(const StringTable& class_names, const Communicator& ranks) {
  int64_t found = -1;
  for (int64_t label = 0; label < class_names.size(); ++label) {
    if (class_names[label] == pack::kUnlabelled) found = label;
  }
  if (found >= 0) log_info("Images that were packed as \"{}\" have no labels.", pack::kUnlabelled);
  return ranks.all_reduce(found, Reduction::kMax);
}

bool is_named_hdf5(const Path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".h5" || extension == ".hdf5";
}

}  // namespace throng
