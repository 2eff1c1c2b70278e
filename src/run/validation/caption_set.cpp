#include "run/validation/caption_set.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "comm/gather.hpp"
#include "core/activity.hpp"
#include "eval/embed/caption_embedding.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "eval/retrieval/retrieval_metrics.hpp"
#include "formats/text/tokenizer.hpp"
#include "run/validation/validation_memory.hpp"
#include "search/retrieval.hpp"

namespace throng {
namespace {

struct HashedRow {
  ContentHash hash;
  int64_t row;
};

/// [rows of all ranks] The lowest row that has each one's hash. Collective.
std::vector<int64_t> first_equal_rows(const std::vector<HashedRow>& mine, const Communicator& ranks) {
  std::vector<HashedRow> all = gather_rows(ranks, mine);
  std::ranges::sort(all, {}, [](const HashedRow& one) { return std::tuple(one.hash.low, one.hash.high, one.row); });
  std::vector<int64_t> first(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    first[all[i].row] = i > 0 && all[i].hash == all[i - 1].hash ? first[all[i - 1].row] : all[i].row;
  }
  return first;
}

bool all_finite(const std::vector<float>& values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

void add_direction(const std::string& direction, const std::vector<int64_t>& ranks, nlohmann::json& metrics) {
  const nlohmann::json all = rank_metrics(ranks, 1);
  for (const char* name : {"R@1", "R@5", "R@10", "mean_rank", "median_rank"}) metrics[direction + name] = all[name];
}

}  // namespace

void check_caption_set(const Deck& deck, const DatasetInfo& dataset, const TowerSpec& tower) {
  require(tower.text.has_value(), "tower_spec() must refuse validation.captions without a text side");
  if (!dataset.has_captions) {
    deck.refuse("validation.captions", fmt::format("names {}, which has no captions. Pack its source with --captions.",
                                                   dataset.folder.string()));
  }
}

CaptionSet::CaptionSet(DatasetInfo dataset, const Tokenizer& tokenizer, const Communicator& ranks, IoQueue& io)
    : dataset_(std::move(dataset)), ranks_(ranks), io_(io) {
  std::vector<HashedRow> images;
  std::vector<HashedRow> texts;
  std::vector<TokenisedCaption> tokens;
  StoredImages stored(dataset_, io);
  const Range mine = Partition(dataset_.images, ranks.size())[ranks.rank()];
  for (int64_t image = mine.begin; image < mine.end; ++image, beat()) {
    const StoredSample& sample = stored.sample(image);
    tokens.push_back(TokenisedCaption::of(sample.caption, tokenizer));
    images.push_back({ContentHash::of(sample.bytes), sample.source_row});
    texts.push_back({tokens.back().hash(), sample.source_row});
  }
  const int64_t cut = ranks.all_reduce(std::ranges::count_if(tokens, &TokenisedCaption::was_cut), Reduction::kSum);
  warn_of_cut_captions(cut, dataset_.images, "captions of " + dataset_.folder.string(), tokenizer.context());
  first_equal_image_ = first_equal_rows(images, ranks);
  const std::vector<int64_t> first_equal_text = first_equal_rows(texts, ranks);

  std::vector<size_t> order(tokens.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t i) { return first_equal_text[texts[i].row] != texts[i].row; });
  std::ranges::stable_sort(order, {}, [&](size_t i) { return tokens[i].ids.size(); });
  std::vector<int64_t> rows;
  for (const size_t i : order) {
    captions_.push_back(std::move(tokens[i]));
    rows.push_back(texts[i].row);
  }
  caption_of_row_.resize(dataset_.images);
  for (int64_t index = 0; const int64_t row : gather_rows(ranks, rows)) caption_of_row_[row] = index++;
  for (int64_t row = 0; row < dataset_.images; ++row) caption_of_row_[row] = caption_of_row_[first_equal_text[row]];
}

std::vector<float> CaptionSet::embed_captions(TextEmbedder& text, const BreakPoint& may_break) const {
  const int64_t dimensions = text.dimensions();
  std::vector<float> distinct(captions_.size() * dimensions);
  // Every rank meets as many break points as the one with the most captions.
  for (const Range turn : chunks({0, ranks_.all_reduce(std::ssize(captions_), Reduction::kMax)}, text.batch())) {
    may_break();
    const Range mine = turn.intersect({0, std::ssize(captions_)});
    if (mine.empty()) continue;
    std::ranges::copy(text.embed(std::span(captions_).subspan(mine.begin, mine.size())),
                      &distinct[mine.begin * dimensions]);
  }
  distinct = gather_rows(ranks_, distinct, dimensions);
  std::vector<float> values(dataset_.images * dimensions);
  for (int64_t row = 0; row < dataset_.images; ++row) {
    std::copy_n(&distinct[caption_of_row_[row] * dimensions], dimensions, &values[row * dimensions]);
  }
  return values;
}

std::vector<float> CaptionSet::embed_images(ImageEmbedder& images, const BreakPoint& may_break) const {
  const int64_t dimensions = images.dimensions();
  std::vector<float> values = embed_on_every_rank(dataset_, images, ranks_, io_, may_break);
  for (int64_t row = 0; row < dataset_.images; ++row) {
    const int64_t first = first_equal_image_[row];
    if (first != row) std::copy_n(&values[first * dimensions], dimensions, &values[row * dimensions]);
  }
  return values;
}

nlohmann::json CaptionSet::score(ImageEmbedder& images, TextEmbedder& text, Collectives& collectives,
                                 const BreakPoint& may_break) const {
  std::vector<float> of_captions = embed_captions(text, may_break);
  std::vector<float> of_images = embed_images(images, may_break);
  if (!all_finite(of_captions) || !all_finite(of_images)) return nullptr;
  const std::string name = dataset_.folder.string();
  const HostEmbeddings queries("the images of " + name, std::move(of_images), images.dimensions());
  const HostEmbeddings gallery("the captions of " + name, std::move(of_captions), text.dimensions());
  // The rows have unit length already, and the dot product also takes the zeros of a dead model.
  const SweepOptions sweep{.cosine = false, .room_bytes = validation_search_room_bytes(images.device().space)};
  const Retrieval found = retrieve({queries, gallery, ranks_, images.device(), collectives},
                                   {.sweep = sweep, .matching = Matching::kPaired, .may_break = may_break});
  nlohmann::json metrics{{"pairs", dataset_.images}};
  add_direction("image_to_text_", found.ranks, metrics);
  add_direction("text_to_image_", found.gallery_ranks, metrics);
  return metrics;
}

}  // namespace throng
