#include "run/validation/validation_memory.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <string>

#include "comm/gather.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "data/dataset.hpp"
#include "eval/pairs/pair_set.hpp"
#include "formats/archives/image_store.hpp"
#include "formats/text/tokenizer.hpp"
#include "run/validation/caption_set.hpp"
#include "run/validation/search_set.hpp"
#include "search/retrieval.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;
using PairSetSizes = ValidationMemory::PairSetSizes;
using PackedSetSizes = ValidationMemory::PackedSetSizes;
using SearchSetSizes = ValidationMemory::SearchSetSizes;

constexpr int64_t kStringBytes = sizeof(std::string);
constexpr int64_t kNumberBytes = 8;  // a label, a line number or a distance

/// Returns `found`, and logs that `path` is left out if it is false.
bool is_counted(const Path& path, bool found) {
  if (!found) log_info("{} is not there yet, so the plan counts no memory for it.", path.string());
  return found;
}

bool has_file(const Path& path) {
  std::error_code ignored;
  return is_counted(path, fs::exists(path, ignored));
}

bool has_dataset(const Path& folder) { return is_counted(folder, is_dataset(folder)); }

PairSetSizes measure_pair_set(const Path& path, const Path& images) {
  if (!has_file(path)) return {};
  const PairList list = read_pair_list(path);
  PairSetSizes set{.pairs = std::ssize(list.pairs), .list_bytes = 2 * kNumberBytes * std::ssize(list.pairs)};
  for (const std::string& name : list.names) set.list_bytes += kStringBytes + std::ssize(name) + kNumberBytes;

  std::vector<int64_t> sizes(list.names.size());
  if (!list.images.empty()) {
    std::ranges::transform(list.images, sizes.begin(), [](const std::string& image) { return std::ssize(image); });
    set.opening_bytes = std::accumulate(sizes.begin(), sizes.end(), static_cast<int64_t>(fs::file_size(path)));
  } else if (!images.empty() && has_file(images)) {
    read_named_images(images, list.names, [&](size_t index, Bytes bytes) {
      sizes[index] = std::ssize(bytes);
      beat();
    });
  }
  for (const int64_t size : sizes) set.image_offsets.push_back(set.image_offsets.back() + size);
  return set;
}

PackedSetSizes sizes_of(const DatasetInfo& dataset) {
  PackedSetSizes set{.images = dataset.images,
                     .classes = dataset.classes,
                     .image_bytes = ceil_div(dataset.blocks.first_byte.back(), dataset.images),
                     .most_pixels = dataset.most_pixels};
  for (int64_t block = 0; block < dataset.blocks.blocks(); ++block) {
    set.block_bytes = std::max(set.block_bytes, dataset.blocks.weight(block));
  }
  return set;
}

SearchSetSizes measure_search_set(const SearchSpec& spec) {
  if (!has_dataset(spec.queries) || (spec.gallery && !has_dataset(*spec.gallery))) return {};
  const SearchSet set = read_search_set(spec);
  const auto measure = [](const DatasetInfo& dataset) {
    PackedSetSizes sizes = sizes_of(dataset);
    // Its class names are held as an index has them, as strings, and in a hash table. An image has a name at most, and
    // an entry in the table that counts matches.
    sizes.opening_bytes = 3 * static_cast<int64_t>(fs::file_size(dataset.folder / kIndexName)) +
                          16 * kNumberBytes * (dataset.classes + dataset.images);
    return sizes;
  };
  return {measure(set.sides[0].dataset), set.sides.size() > 1 ? measure(set.sides[1].dataset) : PackedSetSizes(),
          set.most_matches};
}

PackedSetSizes measure_caption_set(const Deck& deck, const Path& folder, const TowerSpec& tower) {
  if (!has_dataset(folder)) return {};
  const DatasetInfo dataset = open_dataset(folder);
  check_caption_set(deck, dataset, tower);
  PackedSetSizes set = sizes_of(dataset);
  // To find equal rows, a rank has two hashes with their rows, their gathered copy and a few numbers for each pair. It
  // reads a block at a time, beside a shard's names.
  set.opening_bytes = set.images * (16 * kNumberBytes + 256 / dataset.blocks.shards()) + set.block_bytes;
  return set;
}

PackedSetSizes measure_classification_set(const Path& folder) {
  if (!has_dataset(folder)) return {};
  PackedSetSizes set = sizes_of(open_dataset(folder));
  // An index is mostly class names. This set's are held in a hash table too, with an entry of nine words for each.
  set.opening_bytes = static_cast<int64_t>(fs::file_size(folder / kIndexName)) + 9 * kNumberBytes * set.classes;
  set.opening_bytes += 2 * kMiB;  // a slab of the training set's names
  return set;
}

/// The encoded images of the rank that holds the most.
int64_t largest_share_bytes(const PairSetSizes& set, int ranks) {
  const Partition shares(std::ssize(set.image_offsets) - 1, ranks);
  int64_t largest = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    largest = std::max(largest, set.image_offsets[shares[rank].end] - set.image_offsets[shares[rank].begin]);
  }
  return largest + shares.largest() * kStringBytes;
}

}  // namespace

int64_t validation_search_room_bytes(Space space) {
  // A CPU's tiles are small, and its host holds the whole set anyway. A GPU's memory is better spent on training.
  return space == Space::kCuda ? 512 * kMiB : std::numeric_limits<int64_t>::max();
}

ValidationMemory::ValidationMemory(const Deck& deck, const TowerSpec& tower, const Communicator& ranks)
    : dimensions_(deck.backbone.embedding),
      input_bytes_(deck.data.framing.size.bytes()),
      context_(tower.text ? tower.text->tokenizer->context() : 0),
      pair_sets_(deck.validation.pairs.size()) {
  const ValidationSettings& settings = deck.validation;
  if (!settings.any()) return;
  ranks.agree_on_root([&] {
    for (size_t i = 0; i < pair_sets_.size(); ++i) {
      pair_sets_[i] = measure_pair_set(settings.pairs[i], images_of_list(settings.images, i));
    }
    for (const SearchSpec& spec : search_specs(settings)) search_sets_.push_back(measure_search_set(spec));
    for (const std::string& folder : settings.captions)
      caption_sets_.push_back(measure_caption_set(deck, folder, tower));
    for (const std::string& folder : settings.classification) {
      classification_sets_.push_back(measure_classification_set(folder));
    }
  });
  // The other ranks have nothing to give, so a gather copies rank 0's to all.
  search_sets_ = gather_rows(ranks, search_sets_);
  caption_sets_ = gather_rows(ranks, caption_sets_);
  classification_sets_ = gather_rows(ranks, classification_sets_);
  for (PairSetSizes& set : pair_sets_) {
    for (int64_t* count : {&set.pairs, &set.list_bytes, &set.opening_bytes}) {
      ranks.broadcast(host_buffer(std::span(count, 1)));
    }
    set.image_offsets = gather_rows(ranks, ranks.is_root() ? set.image_offsets : std::vector<int64_t>());
  }
}

int64_t ValidationMemory::held_by_captions(const PackedSetSizes& set, int backbone_ranks) const {
  const int64_t caption_bytes = 2 * int64_t{sizeof(TokenisedCaption)} + context_ * int64_t{sizeof(int32_t)};
  return ceil_div(set.images, backbone_ranks) * caption_bytes + 2 * set.images * kNumberBytes;
}

ValidationMemory::Need ValidationMemory::need(int backbone_ranks, int64_t micro_batch, Space space) const {
  const int64_t row_bytes = dimensions_ * size_of(DType::kFloat32);
  // A micro-batch is there three times, as pixels and as embeddings: plain, mirrored, and in the network's own arrays.
  // For a GPU there are two of them in staging memory, and the network's own are on the device.
  const bool on_gpu = space == Space::kCuda;
  const int64_t batch_bytes = micro_batch * (input_bytes_ + row_bytes);
  const int64_t embedder_bytes = (on_gpu ? 5 : 3) * batch_bytes;
  // An EvaluationReader holds a block, an encoded micro-batch, a decoded picture, and a second micro-batch of pixels.
  const auto reader_bytes = [&](const PackedSetSizes& set) {
    return set.block_bytes + micro_batch * (set.image_bytes + input_bytes_) + 3 * set.most_pixels;
  };
  // A rank has its own share of the embeddings while it gathers everybody's.
  const auto gathered_rows = [&](int64_t images) { return images + ceil_div(images, backbone_ranks); };

  int64_t held = 0;
  int64_t added = 0;
  int64_t search_gpu_bytes = 0;
  for (const PairSetSizes& set : pair_sets_) {
    if (set.pairs == 0) continue;
    const int64_t share = largest_share_bytes(set, backbone_ranks);
    held += set.list_bytes + share;
    const int64_t embeddings = gathered_rows(std::ssize(set.image_offsets) - 1) * row_bytes;
    const int64_t distances = 2 * set.pairs * kNumberBytes;  // in the list's order, and sorted
    added = std::max({added, set.opening_bytes - share, embedder_bytes + embeddings + distances});
  }
  for (const auto& [queries, gallery, most_matches] : search_sets_) {
    if (queries.images == 0) continue;
    const int64_t images = queries.images + gallery.images;
    held += images * 2 * kNumberBytes;  // labels and cameras, of which a search has copies
    const int64_t labelled_row_bytes = row_bytes + 2 * kNumberBytes;
    const int64_t embedding =
        std::max(reader_bytes(queries) + gathered_rows(queries.images) * labelled_row_bytes,
                 reader_bytes(gallery) + (queries.images + gathered_rows(gallery.images)) * labelled_row_bytes);
    const SearchMemory search =
        search_memory(queries.images, gallery.images > 0 ? gallery.images : queries.images, dimensions_, most_matches,
                      backbone_ranks, space, validation_search_room_bytes(space));
    const int64_t searching = images * labelled_row_bytes + search.host_bytes;
    search_gpu_bytes = std::max(search_gpu_bytes, search.gpu_bytes);
    added = std::max(
        {added, queries.opening_bytes + gallery.opening_bytes, embedder_bytes + std::max(embedding, searching)});
  }
  for (const PackedSetSizes& set : caption_sets_) {
    if (set.images == 0) continue;
    held += held_by_captions(set, backbone_ranks);
    const int64_t text_batch_bytes = micro_batch * (context_ * kNumberBytes + row_bytes);  // on the host and the device
    // The captions' embeddings are whole while the images' are made.
    const int64_t embedding = reader_bytes(set) + (set.images + gathered_rows(set.images)) * row_bytes;
    const SearchMemory search =
        paired_search_memory(set.images, dimensions_, backbone_ranks, space, validation_search_room_bytes(space));
    const int64_t searching = 2 * set.images * row_bytes + search.host_bytes;
    search_gpu_bytes = std::max(search_gpu_bytes, text_batch_bytes + search.gpu_bytes);
    added =
        std::max({added, set.opening_bytes, embedder_bytes + 2 * text_batch_bytes + std::max(embedding, searching)});
  }
  for (const PackedSetSizes& set : classification_sets_) {
    if (set.images == 0) continue;
    held += set.classes * kNumberBytes;
    const int64_t embeddings = gathered_rows(std::min(set.images, backbone_ranks * micro_batch)) * row_bytes;
    added = std::max({added, set.opening_bytes, embedder_bytes + reader_bytes(set) + embeddings});
  }
  return {.host_bytes = held + added, .gpu_bytes = on_gpu && added > 0 ? batch_bytes + search_gpu_bytes : 0};
}

}  // namespace throng
