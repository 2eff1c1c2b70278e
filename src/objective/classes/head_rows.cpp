#include "objective/classes/head_rows.hpp"

#include <algorithm>
#include <numeric>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "objective/classes/head_checkpoint.hpp"
#include "objective/classes/new_centres.hpp"
#include "weights/model_file.hpp"

namespace throng {
namespace {

/// Rows that are wanted are read in one piece if no more than this many lie between them.
constexpr int64_t kMostRowsSkipped = 16;

/// The rows of this rank that have a stored row, in the order of those.
std::vector<int32_t> in_stored_order(std::span<const int32_t> stored_rows) {
  std::vector<int32_t> rows;
  for (int32_t row = 0; row < std::ssize(stored_rows); ++row) {
    if (stored_rows[row] != kNewClass) rows.push_back(row);
  }
  std::ranges::sort(rows, {}, [&](int32_t row) { return stored_rows[row]; });
  return rows;
}

/// Reads classes, and gives each as many centres as `shape` has. An added one has no momentum, and its source's
/// variance.
StoredHead::Rows read_widened(StoredHead& stored, Range classes, const HeadShape& shape, uint64_t seed) {
  StoredHead::Rows read = stored.read(classes);
  if (stored.sub_centres() == shape.sub_centres) return read;
  const int64_t narrow_row = stored.sub_centres() * shape.width;
  const int64_t wide_row = shape.sub_centres * shape.width;
  const std::vector<float> zeros(classes.size() * wide_row);
  StoredHead::Rows wide{zeros, zeros, zeros};
  for (int64_t row = 0; row < classes.size(); ++row) {
    std::copy_n(&read.weights[row * narrow_row], narrow_row, &wide.weights[row * wide_row]);
    std::copy_n(&read.momentum[row * narrow_row], narrow_row, &wide.momentum[row * wide_row]);
    for (int64_t at = 0; at < wide_row; ++at) {
      wide.variance[row * wide_row + at] = read.variance[row * narrow_row + at % narrow_row];
    }
    add_sub_centres(std::span(wide.weights).subspan(row * wide_row, wide_row), shape.width, stored.sub_centres(), seed,
                    classes.begin + row);
  }
  return wide;
}

}  // namespace

void HeadRows::restore(const CheckpointReader& checkpoint) { restore_head(checkpoint, world_, head_); }

std::string HeadRows::obstacle(const CheckpointReader& checkpoint) const {
  const Deck trained = stored_deck(checkpoint);
  if (!trained.has_head()) return "it has no head";
  if (trained.backbone.embedding != shape_.dimensions) {
    return fmt::format("its centres have {} dimensions, and this run's embeddings {}", trained.backbone.embedding,
                       shape_.dimensions);
  }
  if (trained.head.sub_centres > shape_.sub_centres) {
    return fmt::format(
        "it has {} centres a class where head.sub_centres is now {}, and does not say which are dominant",
        trained.head.sub_centres, shape_.sub_centres);
  }
  if ((trained.head.margin == Margin::kSoftmax) == shape_.has_biases()) return "";
  return shape_.has_biases() ? "its head has a margin, and this run's is a plain softmax"
                             : "its head is a plain softmax, and this run's has a margin";
}

void HeadRows::keep(const CheckpointReader* checkpoint, std::span<const int32_t> stored_rows) {
  if (head_ != nullptr) {
    for (const Buffer& array : {centres().weights, centres().momentum, centres().variance, centres().idle_since}) {
      if (array.size() > 0) fill(array, 0);
    }
    head_->store().restore(IdleTable(), /*updates=*/0);
  }
  if (checkpoint == nullptr) return;
  verify_head(*checkpoint, world_);
  world_.agree([&] {
    const StoredHead stored(*checkpoint);
    const bool with_moments = shape_.moments > 0 && stored.moments() == shape_.moments;
    if (shape_.moments > 0 && !with_moments) {
      log_info("{} had another kind of optimiser, so its centres come without momentum.", checkpoint->path().string());
    }
    if (stored.sub_centres() < shape_.sub_centres) {
      log_info("A kept class goes from {} to {} centres. The added ones start near those that it has.",
               stored.sub_centres(), shape_.sub_centres);
    }
    if (head_ == nullptr) return;
    copy_kept_rows(*checkpoint, stored_rows, with_moments);
    if (with_moments) head_->store().restore(IdleTable(), stored.updates());
    if (stored_deck(*checkpoint).head.margin == deck_.head.margin) head_->set_norm_statistics(stored.norms());
  });
}

// Names are sorted in most data sets, so nearly all rows come in long runs, in the checkpoint and here alike.
void HeadRows::copy_kept_rows(const CheckpointReader& checkpoint, std::span<const int32_t> stored_rows,
                              bool with_moments) {
  StoredHead stored(checkpoint);
  const std::vector<int32_t> rows = in_stored_order(stored_rows);
  const int64_t most_read = stored.slab_rows() * stored.sub_centres() / shape_.sub_centres;
  const auto source = [&](size_t index) -> int64_t { return stored_rows[rows[index]]; };
  for (size_t first = 0, end = 0; first < rows.size(); first = end) {
    for (end = first + 1; end < rows.size(); ++end) {
      if (source(end) - source(end - 1) > kMostRowsSkipped || source(end) - source(first) >= most_read) break;
    }
    const StoredHead::Rows read = read_widened(stored, {source(first), source(end - 1) + 1}, shape_, deck_.seed);
    for (size_t begin = first, next = first; begin < end; begin = next) {
      ++next;
      while (next < end && rows[next] == rows[next - 1] + 1 && source(next) == source(next - 1) + 1) ++next;
      const Range run{0, static_cast<int64_t>(next - begin)};
      const auto put = [&](const std::vector<float>& values, const Buffer& array) {
        copy(host_buffer(values, shape_.width).slice(centres_of(run.shifted(source(begin) - source(first)))),
             array.slice(centres_of(run.shifted(rows[begin]))));
      };
      put(read.weights, centres().weights);
      if (with_moments) put(read.momentum, centres().momentum);
      if (with_moments && shape_.moments == 2) put(read.variance, centres().variance);
    }
  }
}

std::vector<float> HeadRows::weights_at(int64_t row) const {
  return to_vector<float>(centres().weights.slice(first_centre(row)));
}

std::vector<float> HeadRows::sum_at(int64_t row) const {
  std::vector<float> sum = weights_at(row);
  std::ranges::transform(sum, to_vector<float>(centres().momentum.slice(first_centre(row))), sum.begin(), std::plus());
  return sum;
}

void HeadRows::add_to_mean(int64_t label, std::span<const float> embedding) {
  const int64_t row = label - shape_.mine.begin;
  std::vector<float> sum = sum_at(row);
  NewCentres::add(shape_, embedding, sum);
  copy(host_buffer(sum, shape_.width), centres().weights.slice(first_centre(row)));
  std::ranges::transform(sum, weights_at(row), sum.begin(), std::minus());
  copy(host_buffer(sum, shape_.width), centres().momentum.slice(first_centre(row)));
}

void HeadRows::fill_empty_sums(std::span<const int32_t> stored_rows) {
  int64_t empty = 0;
  for (int64_t row = 0; row < std::ssize(stored_rows); ++row) {
    if (stored_rows[row] != kNewClass) continue;
    std::vector<float> sum = weights_at(row);
    if (std::ranges::any_of(sum, [](float value) { return value != 0; })) continue;
    const Random signs = Random(deck_.seed, "empty classes").fork(shape_.mine.begin + row);
    for (int64_t j = 0; j < shape_.dimensions; ++j) sum[j] = signs.bits(j) % 2 == 0 ? 1 : -1;
    copy(host_buffer(sum, shape_.width), centres().weights.slice(first_centre(row)));
    ++empty;
    beat();
  }
  empty = world_.all_reduce(empty, Reduction::kSum);
  if (empty > 0)
    log_warning("{} new classes have no image, or only embeddings of zero, so they start at random.", empty);
}

// Adam corrects for a variance that starts at zero only in a run's first steps. Later that would make a new row's
// steps several times too long. The new rows are still zero here.
double HeadRows::mean_kept_variance(std::span<const int32_t> stored_rows) const {
  double sum = 0;
  for (const Range rows : slabs_of(centres_of({0, std::ssize(stored_rows)}), shape_.width * 4, kReadSlabBytes)) {
    const std::vector<float> slab = to_vector<float>(centres().variance.slice(rows));
    sum = std::accumulate(slab.begin(), slab.end(), sum);
  }
  const int64_t kept =
      world_.all_reduce(std::ssize(stored_rows) - std::ranges::count(stored_rows, kNewClass), Reduction::kSum);
  return world_.all_reduce(sum, Reduction::kSum) /
         static_cast<double>(std::max<int64_t>(1, kept) * shape_.sub_centres * shape_.width);
}

void HeadRows::finish_means(std::span<const int32_t> stored_rows, const KeptImages& kept) {
  fill_empty_sums(stored_rows);
  const double variance = shape_.moments == 2 ? mean_kept_variance(stored_rows) : 0;
  const NewCentres::ReadRows read = [this](Range rows) {
    return to_vector<float>(centres().weights.slice(centres_of(rows)));
  };
  const NewCentres new_centres(deck_, shape_, stored_rows, read, kept, world_);
  for (int64_t row = 0; row < std::ssize(stored_rows); ++row) {
    if (stored_rows[row] != kNewClass) continue;
    std::vector<float> values = sum_at(row);
    values.resize(shape_.sub_centres * shape_.width);
    new_centres.shape(row, values);
    const Range own = centres_of({row, row + 1});
    copy(host_buffer(values, shape_.width), centres().weights.slice(own));
    fill(centres().momentum.slice(own), 0);
    if (shape_.moments == 2) fill(centres().variance.slice(own), variance);
    beat();
  }
}

}  // namespace throng
