#include "objective/classes/sharded_head.hpp"

#include <cmath>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/launches.hpp"
#include "device/product.hpp"
#include "kernels/head/class_sampling.hpp"
#include "kernels/head/sub_centres.hpp"

namespace throng {
namespace {

constexpr DType kFloat = DType::kFloat32;

kernels::Softmax softmax_of(const HeadSettings& head) {
  const bool plain = head.margin == Margin::kSoftmax;
  return {.margin = {.kind = head.margin,
                     .unit_slope = head.gradient == MarginGradient::kUnitSlope,
                     .m = static_cast<float>(head.m),
                     .h = static_cast<float>(head.h)},
          .normalised = !plain,
          .scale = plain ? 1 : static_cast<float>(head.scale),
          .filter = static_cast<float>(head.filter),
          .smoothing = static_cast<float>(head.smoothing)};
}

/// One class's probability among millions is below fp16's range, so a tile is scaled up for the update's product. That
/// needs a product in fp32, or its sums would overflow.
float boost_of(const HeadShape& shape) { return shape.compute == DType::kFloat16 && shape.product == kFloat ? 512 : 1; }

Range block(int64_t index, int64_t size) { return Range{0, size}.shifted(index * size); }

}  // namespace

ShardedHead::ShardedHead(const Deck& deck, const HeadShape& shape, const Device& device, Collectives& ranks,
                         const StepInputs& inputs)
    : settings_(deck.head),
      shape_(shape),
      device_(device),
      ranks_(ranks),
      inputs_(inputs),
      store_(deck, shape, device),
      sampler_(shape, device, deck.seed),
      norms_{deck.head.norm_mean, deck.head.norm_std},
      softmax_(device, softmax_of(deck.head)),
      centres_(device, shape.compute, shape.tiles_held() * shape.tile_centres(), shape.width),
      exponentials_(device, shape.compute, shape.tiles_held() * shape.rows(), shape.tile),
      maxima_(device, kFloat, shape.tiles_held() * shape.rows()),
      narrow_embeddings_(device, shape.compute, shape.rows(), shape.width),
      partials_(device, kFloat, shape.rows(), kernels::kPartialColumns),
      totals_(device, kFloat, shape.rows(), kernels::kTotalColumns),
      staged_totals_(Array::staging(device, kFloat, shape.rows(), kernels::kTotalColumns)),
      unit_embeddings_(device, kFloat, shape.round_rows, shape.width),
      target_centres_(device, kFloat, shape.round_rows, shape.width),
      weighted_centres_(device, kFloat, shape.round_rows, shape.width),
      largest_logits_(device, kFloat, shape.round_rows),
      softmax_sums_(device, kFloat, shape.round_rows, kernels::kSummedColumns),
      cosines_(device, shape.product, shape.product == shape.compute ? 0 : shape.product_rows(), shape.tile),
      embedding_product_(device, shape.product, shape.round_rows, shape.width),
      centre_gradient_(device, shape.product, shape.tile_centres(), shape.width),
      ones_(device, shape.compute, 1, shape.tile),
      centre_sum_(device, kFloat, shape.sums_winners ? shape.round_rows : 1, shape.width) {
  require(ranks.rank() == shape.rank && ranks.size() == shape.ranks, "the head's shape must be this rank's");
  if (shape.is_taught) taught_.emplace(shape, device);
  if (shape.sub_centres > 1) sub_centres_.emplace(shape, device);
  fill(ones_, 1);
  sample_rows_.reserve(shape.rows());
}

ShardedHead::Tile ShardedHead::tile(int64_t index, Range rows) const {
  const int64_t held = keeps_tiles_ ? index : 0;
  const Buffer exponentials = exponentials_.slice(rows.shifted(held * shape_.rows()));
  return {.slots = block(index, shape_.tile),
          .rows = centre_rows().slice(block(index, shape_.tile_centres())),
          .centres = centres_.slice(block(held, shape_.tile_centres())),
          .cosines = cosines_.rows > 0 ? cosines_.first(std::min(rows.size(), cosines_.rows)) : exponentials,
          .exponentials = exponentials,
          .maxima = maxima_.slice(rows.shifted(held * shape_.rows())),
          .winners = sub_centres_ ? sub_centres_->winners(held, rows) : Buffer{}};
}

kernels::Samples ShardedHead::samples(Range rows) const {
  return {sampler_.target_slots().slice(rows),
          partials_.slice(rows),
          totals_.slice(rows),
          unit_embeddings_,
          target_centres_,
          weighted_centres_};
}

void ShardedHead::begin_step(std::span<const int64_t> labels) {
  sample_rows_.clear();
  for (int64_t row = 0; row < std::ssize(labels); ++row) {
    if (labels[row] != kNoLabel) sample_rows_.push_back(row);
  }
  sampler_.sample(inputs_.on_host().step, labels);
  if (taught_) taught_->begin_step(labels);
  if (sub_centres_) sub_centres_->list(sampler_.rows());
  tiles_ = is_lopsided() ? ceil_div(sampler_.slots_used(), shape_.tile) : shape_.tiles;
  keeps_tiles_ = shape_.keeps_tiles && !is_lopsided();
  kernels::Softmax softmax = softmax_.on_host();
  softmax.margin.norm_mean = static_cast<float>(norms_.mean);
  softmax.margin.norm_std = static_cast<float>(norms_.std);
  softmax.smoothing_per_class = softmax.smoothing / static_cast<float>(sampler_.classes_sampled());
  softmax.slots_used = sampler_.slots_used();
  softmax_.set(softmax);
  store_.begin_step(inputs_, softmax.scale / (boost_of(shape_) * static_cast<float>(sample_rows_.size())));
  if (keeps_tiles_)
    kernels::gather_centres(store_.centres(), centre_rows().first(shape_.tiles * shape_.tile_centres()), centres_);
  if (softmax.smoothing > 0 && !shape_.sums_winners) sum_centres();
}

void ShardedHead::sum_centres() {
  fill(centre_sum_, 0);
  for (int64_t index = 0; index < tiles_; ++index) {
    const Tile part = tile(index, {});
    gather_unless_kept(part);
    multiply_for_training(ones_, part.centres, embedding_product_.first(1));
    kernels::accumulate({}, embedding_product_.first(1), centre_sum_);
  }
}

void ShardedHead::sum_winners(const Tile& tile) {
  multiply_for_training(sub_centres_->spread(ones_, tile.winners), tile.centres, embedding_product_);
  kernels::accumulate({}, embedding_product_, centre_sum_);
}

void ShardedHead::gather_targets(Range rows, Buffer class_rows, Buffer embeddings) {
  const kernels::Centres& centres = store_.centres();
  const Buffer stored = sub_centres_ ? sub_centres_->choose_targets(centres, rows, class_rows, embeddings) : class_rows;
  kernels::gather_centres(centres, stored, target_centres_.first(rows.size()));
}

void ShardedHead::gather_unless_kept(const Tile& tile) {
  if (!keeps_tiles_) kernels::gather_centres(store_.centres(), tile.rows, tile.centres);
}

void ShardedHead::form_cosines(const Tile& tile, Range rows, Buffer targets) {
  const Buffer product = sub_centres_ ? sub_centres_->cosines(rows) : tile.cosines;
  multiply_for_training(narrow_embeddings_.slice(rows), transposed(tile.centres), product);
  if (sub_centres_) sub_centres_->pool(rows, tile.slots, targets, tile.cosines, tile.winners);
}

Buffer ShardedHead::by_centre(const Tile& tile) const {
  return sub_centres_ ? sub_centres_->spread(tile.exponentials, tile.winners) : tile.exponentials;
}

void ShardedHead::exponentiate(const Tile& tile, Range rows) {
  form_cosines(tile, rows, sampler_.target_slots().slice(rows));
  kernels::exponentiate_tile(softmax_.on_device(), settings_.filter > 0, samples(rows), tile.slots, tile.cosines,
                             tile.exponentials, tile.maxima);
}

void ShardedHead::score(int64_t round, Buffer embeddings, Buffer gradient) {
  const Range rows = block(round, shape_.round_rows);
  const kernels::Samples these = samples(rows);
  gather_targets(rows, sampler_.target_rows().slice(rows), embeddings);
  if (shape_.sums_winners) fill(centre_sum_, 0);
  if (taught_) embeddings = taught_->move(rows, embeddings, sampler_.target_rows().slice(rows), target_centres_);
  kernels::begin_softmax(softmax_.on_device(), these, embeddings, centre_sum_, narrow_embeddings_.slice(rows));
  for (int64_t index = 0; index < tiles_; ++index) {
    const Tile part = tile(index, rows);
    gather_unless_kept(part);
    exponentiate(part, rows);
    multiply_for_training(by_centre(part), part.centres, embedding_product_);
    kernels::accumulate(these.partials, embedding_product_, weighted_centres_);
    if (shape_.sums_winners) sum_winners(part);
    beat();
  }
  if (shape_.sums_winners) kernels::add_winners_logits(softmax_.on_device(), these, centre_sum_);
  kernels::local_largest_logits(these, largest_logits_);
  ranks_.wait(ranks_.all_reduce(largest_logits_, Reduction::kMax));
  kernels::local_sums(these, largest_logits_, softmax_sums_);
  ranks_.wait(ranks_.all_reduce(softmax_sums_, Reduction::kSum));
  kernels::finish_softmax(softmax_.on_device(), these, largest_logits_, softmax_sums_, centre_sum_, inputs_.on_device(),
                          std::ssize(sample_rows_), gradient);
  if (round + 1 == shape_.rounds) queue_copy(totals_, staged_totals_);
}

HeadReport ShardedHead::report() const {
  HeadReport sums;
  for (const int64_t row : sample_rows_) {
    const float* totals = staged_totals_.as<float>() + row * kernels::kTotalColumns;
    sums.loss += totals[kernels::kLoss];
    sums.embedding_norm += totals[kernels::kEmbeddingNorm];
    sums.target_cosine += totals[kernels::kCosine];
  }
  const auto count = static_cast<double>(sample_rows_.size());
  return {sums.loss / count, sums.embedding_norm / count, sums.target_cosine / count};
}

void ShardedHead::update() {
  taught_ ? taught_->store(store_.centres().weights) : train_centres();
  outside_graphs([this] {
    store_.end_update(inputs_.on_host());
    if (settings_.margin == Margin::kAdaFace) update_norm_statistics();
  });
}

void ShardedHead::train_centres() {
  const Range rows{0, shape_.rows()};
  for (int64_t index = 0; index < tiles_; ++index) {
    const Tile part = tile(index, rows);
    gather_unless_kept(part);
    if (!keeps_tiles_) {
      for (const Range some : chunks(rows, shape_.product_rows())) exponentiate(tile(index, some), some);
    }
    kernels::weigh_tile(softmax_.on_device(), samples(rows), part.slots, part.maxima, boost_of(shape_),
                        part.exponentials);
    multiply_for_training(transposed(by_centre(part)), narrow_embeddings_, centre_gradient_);
    store_.update(part.rows, centre_gradient_);
    beat();
  }
}

void ShardedHead::update_norm_statistics() {
  const auto norm = [&](int64_t row) -> double {
    return kernels::clipped_norm(staged_totals_.as<float>()[row * kernels::kTotalColumns + kernels::kEmbeddingNorm]);
  };
  const auto count = static_cast<double>(sample_rows_.size());
  double mean = 0;
  double squares = 0;
  for (const int64_t row : sample_rows_) mean += norm(row) / count;
  for (const int64_t row : sample_rows_) squares += (norm(row) - mean) * (norm(row) - mean);
  norms_.mean += settings_.alpha * (mean - norms_.mean);
  norms_.std += settings_.alpha * (std::sqrt(squares / (count - 1)) - norms_.std);
}

std::vector<float> ShardedHead::count_better_classes(Buffer embeddings, std::span<const int64_t> labels) {
  const Range rows{0, embeddings.rows};
  std::vector<int32_t> local;
  for (const int64_t label : labels) {
    local.push_back(shape_.mine.contains(label) ? static_cast<int32_t>(label - shape_.mine.begin) : -1);
  }
  const Array raw(device_, kFloat, embeddings.rows, embeddings.columns);
  const Array counts(device_, kFloat, embeddings.rows);
  const Array targets = to_device(device_, local);
  copy(embeddings, raw);
  kernels::Samples these = samples(rows);
  these.targets = targets;
  gather_targets(rows, targets, raw);
  kernels::begin_softmax(softmax_.on_device(), these, raw, centre_sum_, narrow_embeddings_.slice(rows));
  ranks_.wait(ranks_.all_reduce(these.partials, Reduction::kSum));  // only a class's owner has its cosine
  if (shape_.tiles > 0) {
    Tile part = tile(0, rows);
    const Buffer class_rows = sampler_.rows().first(shape_.tile);
    for (const Range classes : chunks({0, shape_.mine.size()}, shape_.tile)) {
      part.slots = classes;
      kernels::list_rows(classes, class_rows);
      if (sub_centres_) sub_centres_->list(class_rows);
      kernels::gather_centres(store_.centres(), part.rows, part.centres);
      form_cosines(part, rows, targets);
      kernels::count_better(targets, these.partials, classes, part.cosines, counts);
      beat();
    }
  }
  ranks_.wait(ranks_.all_reduce(counts, Reduction::kSum));
  ranks_.synchronise();
  return to_vector<float>(counts);
}

}  // namespace throng
