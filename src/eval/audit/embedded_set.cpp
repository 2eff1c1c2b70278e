#include "eval/audit/embedded_set.hpp"

#include <cmath>
#include <numeric>

#include "core/log.hpp"
#include "data/load/evaluation_reader.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "formats/tables/pair_list.hpp"
#include "formats/tables/table.hpp"

namespace throng::audit {
namespace {

/// Sends each image to the rank of its class. There, images of one name will lie side by side.
class ClassRouter {
 public:
  ClassRouter(const ImageSet& set, const Workspace& workspace)
      : sorter(workspace.ranks, workspace.memory.stage_bytes(), workspace.new_path()),
        owners_(set.classes(), workspace.ranks.size()) {}

  void send(const ImageFacts& image, std::string_view name, std::span<const float> embedding) {
    unit_.assign(embedding.begin(), embedding.end());
    if (!std::isfinite(normalise(unit_))) {
      throw Error("the embedding of {} is not finite. Try --precision fp32; if that fails too, the model has diverged.",
                  name);
    }
    const SortKey key{static_cast<uint64_t>(image.label), ContentHash::of(as_bytes(name)).low,
                      static_cast<uint64_t>(image.source_row)};
    sorter.send(owners_.owner(image.label), key, {bytes_of(image), std::as_bytes(std::span(unit_)), as_bytes(name)});
  }

  RoutedSorter sorter;

 private:
  Partition owners_;
  std::vector<float> unit_;
};

void embed_packed(const ImageSet& set, ImageEmbedder& embedder, const Workspace& workspace, ClassRouter& router) {
  const DatasetInfo& dataset = *set.packed;
  EvaluationReader reader(dataset, workspace.ranks, workspace.io, workspace.device, embedder.framing(),
                          embedder.batch());
  StoredImages stored(dataset, workspace.io);
  const Partition shares(dataset.images, workspace.ranks.size());
  int64_t next = shares[workspace.ranks.rank()].begin;  // the reader gives a rank's share in the stored order
  Progress progress("Embedding " + set.name, dataset.images);
  int64_t done = 0;
  const auto deliver = [&](std::span<float> embeddings) {
    const int64_t dimensions = embedder.dimensions();
    for (int64_t at = 0; at < std::ssize(embeddings); at += dimensions, ++next) {
      const StoredSample& sample = stored.sample(next);
      router.send({sample.label, sample.source_row, next, ContentHash::of(sample.bytes)}, stored.name(next),
                  embeddings.subspan(at, dimensions));
    }
    router.sorter.exchange();
    progress.update(done += workspace.ranks.all_reduce(std::ssize(embeddings) / dimensions, Reduction::kSum));
  };
  for (int64_t first = 0; first < shares.largest(); first += embedder.batch()) {
    embedder.submit(reader.next()[kPixels], deliver);
  }
  embedder.finish();
  require(done == dataset.images, "the reader must give every image of the data set");
}

void embed_encoded(const ImageSet& set, ImageEmbedder& embedder, const Workspace& workspace, ClassRouter& router) {
  ImageQueue queue(
      embedder, [](int64_t /*index*/, Bytes bytes) { return decode_image(bytes); },
      [&](int64_t index, std::span<const float> embedding) {
        router.send({index, index, index, ContentHash::of(as_bytes(set.encoded[index]))}, set.names[index], embedding);
      });
  workspace.in_step(Partition(set.images(), workspace.ranks.size())[workspace.ranks.rank()], [&](Range slab) {
    for (int64_t index = slab.begin; index < slab.end; ++index) queue.push(index, as_bytes(set.encoded[index]));
    queue.flush();
    router.sorter.exchange();
  });
}

}  // namespace

ImageSet ImageSet::open(const Path& path, std::string name, const Communicator& ranks, IoQueue& io) {
  ImageSet set{std::move(name)};
  std::error_code ignored;
  if (ranks.all_reduce(int64_t{!std::filesystem::is_regular_file(path, ignored)}, Reduction::kMax) > 0) {
    set.packed = open_whole_dataset(path, ranks, io);
    return set;
  }
  ranks.agree([&] {
    PairList list = read_pair_list(path);
    if (list.images.empty()) {
      throw InputError("{} only names its images. Pack their folder with `throng pack`, and give that.", path.string());
    }
    set.encoded = std::move(list.images);
    set.names = std::move(list.names);
    const Range mine = Partition(set.images(), ranks.size())[ranks.rank()];
    for (int64_t index = mine.begin; index < mine.end; ++index) {
      try {
        decode_image(as_bytes(set.encoded[index]));
      } catch (const InputError& reason) {
        throw InputError("{} of {} cannot be decoded: {}. Replace it.", set.names[index], path.string(), reason.what());
      }
    }
  });
  return set;
}

EmbeddedSet::EmbeddedSet(const ImageSet& set, ImageEmbedder& embedder, const Workspace& workspace)
    : source(set),
      embeddings(workspace.new_path(), embedder.dimensions(), workspace.ranks),
      images(workspace.new_path(), workspace.ranks),
      image_names(workspace.new_path(), workspace.ranks),
      classes(workspace.new_path(), workspace.ranks),
      class_names(workspace.new_path(), workspace.ranks) {
  ClassRouter router(set, workspace);
  (set.packed ? embed_packed : embed_encoded)(set, embedder, workspace, router);
  write_images(router.sorter.arrived(), workspace);
  write_class_names(workspace);
}

void EmbeddedSet::write_images(RecordSorter& sorted, const Workspace& workspace) {
  const Communicator& ranks = workspace.ranks;
  const std::vector<int64_t> counts = ranks.all_gather(sorted.size());
  const int64_t first_row = std::accumulate(counts.begin(), counts.begin() + ranks.rank(), int64_t{0});
  const Range labels = Partition(source.classes(), ranks.size())[ranks.rank()];
  int64_t label = labels.begin;
  Range rows{first_row, first_row};  // of that class, so far
  const auto end_classes_before = [&](int64_t next_label) {
    for (; label < next_label; ++label) classes.push_back(std::exchange(rows, {rows.end, rows.end}));
  };
  std::vector<float> embedding(embeddings.dimensions());
  const std::span<std::byte> embedding_bytes = std::as_writable_bytes(std::span(embedding));
  std::string last_name;
  sorted.drain([&](const SortKey& /*key*/, Bytes record) {
    const auto image = take_front<ImageFacts>(record);
    std::ranges::copy(record.first(embedding_bytes.size()), embedding_bytes.begin());
    const std::string_view name = as_text(record.subspan(embedding_bytes.size()));
    end_classes_before(image.label);
    repeats_names = repeats_names || (!rows.empty() && name == last_name);
    last_name = name;
    images.push_back(image);
    embeddings.push_back(embedding);
    image_names.push_back(name);
    ++rows.end;
  });
  end_classes_before(labels.end);
  embeddings.seal();
  images.seal();
  image_names.seal();
  classes.seal();
  repeats_names = ranks.all_reduce(int64_t{repeats_names}, Reduction::kMax) > 0;
}

void EmbeddedSet::write_class_names(const Workspace& workspace) {
  const Range labels = classes.mine();
  if (!source.packed) {
    for (int64_t label = labels.begin; label < labels.end; ++label) class_names.push_back(source.names[label]);
  } else {
    workspace.io.run("audit", [&] {
      if (workspace.ranks.is_root()) check_class_names(source.packed->folder);
      visit_class_names(source.packed->folder, labels, [&](int64_t /*label*/, std::string_view name) {
        class_names.push_back(name);
        pads_numbers = pads_numbers || (name.size() > 1 && name.front() == '0' && parse_integer(name));
      });
    });
  }
  class_names.seal();
  pads_numbers = workspace.ranks.all_reduce(int64_t{pads_numbers}, Reduction::kMax) > 0;
}

}  // namespace throng::audit
