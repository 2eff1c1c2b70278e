#include "objective/classes/new_centres.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "device/product.hpp"
#include "kernels/head/centres.hpp"

namespace throng {
namespace {

/// The kept images' loss may rise by this share. Where that is more, each new class may be a rival to them of
/// kFairStrength times an average kept class's strength, since otherwise many new classes would be levelled to nothing.
constexpr double kToleratedRise = 0.07;
constexpr double kFairStrength = 0.5;
/// Unit embeddings whose mean is shorter have too little in common for turning to help.
constexpr double kLeastCommonLength = 0.3;
/// The ends of the search for a level.
constexpr double kLowestCosine = -0.7;
constexpr double kLowestBias = -1000;
constexpr int kBisections = 24;
/// The length of the noise that parts a sub-centre from its source, as a share of that one's.
constexpr double kPartingNoise = 0.3;

double dot_product(std::span<const float> left, std::span<const float> right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

double length_of(std::span<const float> values) { return std::sqrt(dot_product(values, values)); }

void scale_to(double length, std::span<float> values) {
  const double factor = length / std::max(length_of(values), 1e-30);
  for (float& value : values) value = static_cast<float>(value * factor);
}

/// log(exp(a) + exp(b)). One of them may be minus infinity.
double log_of_sum(double a, double b) { return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b))); }

}  // namespace

void add_sub_centres(std::span<float> centres, int64_t width, int64_t given, uint64_t seed, int64_t index) {
  const Random random = Random(seed, "sub-centres").fork(index);
  for (int64_t k = given; k < std::ssize(centres) / width; ++k) {
    const std::span<const float> source = centres.subspan(k % given * width, width);
    const std::span<float> centre = centres.subspan(k * width, width);
    const double length = length_of(source);
    for (int64_t j = 0; j < width; ++j) centre[j] = random.normal(k * width + j);
    scale_to(kPartingNoise * length, centre);
    for (int64_t j = 0; j < width; ++j) centre[j] += source[j];
    scale_to(length, centre);
  }
}

NewCentres::NewCentres(const Deck& deck, const HeadShape& shape, std::span<const int32_t> stored_rows,
                       const ReadRows& read, const KeptImages& kept, const Communicator& world)
    : settings_(deck.head),
      seed_(deck.seed),
      shape_(shape),
      stored_rows_(stored_rows),
      read_(read),
      kept_(kept),
      world_(world) {
  measure_rows();
  if (!settings_.level_new || kept.labels.empty() || kept_classes_ < 2) return;
  take_images();
  if (shape.has_biases() || length_of(common_) >= kLeastCommonLength) find_level();
}

void NewCentres::add(const HeadShape& shape, std::span<const float> embedding, std::span<float> sum) {
  const double length = shape.has_biases() ? 1 : length_of(embedding);
  if (length == 0) return;
  for (int64_t j = 0; j < shape.dimensions; ++j) sum[j] += static_cast<float>(embedding[j] / length);
}

std::vector<Range> NewCentres::slabs() const {
  const int64_t row_bytes = 4 * shape_.sub_centres * (shape_.width + std::ssize(kept_.labels));  // with its logits
  return slabs_of({0, std::ssize(stored_rows_)}, row_bytes, kReadSlabBytes);
}

void NewCentres::measure_rows() {
  world_.agree([&] {
    for (const Range rows : slabs()) {
      const std::vector<float> slab = read_(rows);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        double length = 0;  // the mean of the class's centres'
        for (int64_t at = 0; at < row_size(); at += shape_.width) {
          length += length_of(std::span(slab).subspan((row - rows.begin) * row_size() + at, shape_.dimensions));
        }
        length /= static_cast<double>(shape_.sub_centres);
        if (stored_rows_[row] != kNewClass) {
          ++kept_classes_;
          length_ += length;
        } else if (!std::isfinite(length)) {
          throw Error(
              "the mean embedding of a new class is not finite, so its centre cannot start there. Try "
              "train.precision = \"fp32\"; if that fails too, the backbone has diverged.");
        }
      }
      beat();
    }
  });
  kept_classes_ = world_.all_reduce(kept_classes_, Reduction::kSum);
  length_ = world_.all_reduce(length_, Reduction::kSum);
  length_ = length_ > 0 ? length_ / kept_classes_ : kernels::kInitialDeviation * std::sqrt(shape_.dimensions);
}

void NewCentres::take_images() {
  const int64_t images = std::ssize(kept_.labels);
  images_.resize(images * shape_.width);
  common_.resize(shape_.dimensions);
  for (int64_t image = 0; image < images; ++image) {
    const auto embedding = std::span(kept_.embeddings).subspan(image * shape_.dimensions, shape_.dimensions);
    add(shape_, embedding, std::span(images_).subspan(image * shape_.width));
    add(shape_, embedding, common_);
    if (shape_.has_biases()) images_[image * shape_.width + shape_.dimensions] = 1;
  }
  for (float& value : common_) value /= static_cast<float>(images);
}

// Every margin is taken as CosFace's, which is near enough for a share of the loss.
NewCentres::Logits NewCentres::logits_of(Rows which) const {
  const int64_t images = std::ssize(kept_.labels);
  const double scale = shape_.has_biases() ? 1 : settings_.scale;
  const double margin = shape_.has_biases() ? 0 : settings_.m;
  const auto is_wanted = [&](int32_t stored_row) { return (stored_row == kNewClass) == (which == Rows::kNew); };
  Logits logits{std::vector<double>(images), std::vector<double>(images, -INFINITY)};
  for (const Range rows : slabs()) {
    if (std::ranges::none_of(stored_rows_.subspan(rows.begin, rows.size()), is_wanted)) continue;
    std::vector<float> slab = read_(rows);
    for (int64_t row = 0; row < rows.size(); ++row) {
      const std::span<float> values = std::span(slab).subspan(row * row_size(), row_size());
      if (stored_rows_[rows.begin + row] == kNewClass) shape(rows.begin + row, values);
      for (int64_t at = 0; at < row_size() && !shape_.has_biases(); at += shape_.width) {
        scale_to(1, values.subspan(at, shape_.width));
      }
    }
    std::vector<float> products(rows.size() * shape_.sub_centres * images);
    multiply(host_buffer(slab, shape_.width), transposed(host_buffer(images_, shape_.width)),
             host_buffer(products, images));
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t image = 0; image < images && is_wanted(stored_rows_[row]); ++image) {
        const float* of_class = &products[(row - rows.begin) * shape_.sub_centres * images + image];
        double product = of_class[0];
        for (int64_t k = 1; k < shape_.sub_centres; ++k) product = std::max<double>(product, of_class[k * images]);
        if (kept_.labels[image] == shape_.mine.begin + row) {
          logits.own[image] = scale * (product - margin);
        } else {
          logits.rivals[image] = log_of_sum(logits.rivals[image], scale * product);
        }
      }
    }
    beat();
  }
  world_.all_reduce(host_buffer(logits.own), Reduction::kSum);
  std::vector<double> largest = logits.rivals;
  world_.all_reduce(host_buffer(largest), Reduction::kMax);
  for (int64_t image = 0; image < images; ++image)
    logits.rivals[image] = std::exp(logits.rivals[image] - largest[image]);
  world_.all_reduce(host_buffer(logits.rivals), Reduction::kSum);
  for (int64_t image = 0; image < images; ++image)
    logits.rivals[image] = largest[image] + std::log(logits.rivals[image]);
  return logits;
}

void NewCentres::find_level() {
  const Logits kept = logits_of(Rows::kKept);
  // All ranks get the same bits, since they must take the same branches.
  const auto loss_with = [&](const std::vector<double>& more_rivals) {
    double sum = 0;
    for (size_t image = 0; image < kept.own.size(); ++image) {
      sum += log_of_sum(0, log_of_sum(kept.rivals[image], more_rivals[image]) - kept.own[image]);
    }
    return world_.all_reduce(sum / static_cast<double>(kept.own.size()), Reduction::kMax);
  };
  const auto present_loss = [&] { return loss_with(logits_of(Rows::kNew).rivals); };
  const double new_classes = static_cast<double>(shape_.classes) - kept_classes_;
  std::vector<double> fair_rivals = kept.rivals;
  for (double& rivals : fair_rivals) rivals += std::log(kFairStrength * new_classes / (kept_classes_ - 1));
  const double loss_before = loss_with(std::vector<double>(kept.own.size(), -INFINITY));
  const double tolerated = std::max((1 + kToleratedRise) * loss_before, loss_with(fair_rivals));
  const double loss_of_means = present_loss();
  if (!(loss_of_means > tolerated)) return;

  double low = shape_.has_biases() ? kLowestBias : kLowestCosine;
  double high = shape_.has_biases() ? 0 : 1;
  for (int bisection = 0; bisection < kBisections; ++bisection) {
    level_ = (low + high) / 2;
    (present_loss() > tolerated ? high : low) = *level_;
  }
  log_info(
      "At their means the new classes would raise the loss on {} images of kept classes from {:.3g} to {:.3g}. {}, "
      "they make it {:.3g}. head.level_new = false leaves them at the means.",
      kept.own.size(), loss_before, loss_of_means,
      shape_.has_biases() ? "With a lower bias" : "Turned away from what all images have in common", present_loss());
}

// The part across the common one, which tells this class from the others, keeps its direction.
void NewCentres::turn_to_level(std::span<float> direction) const {
  const double common_length = length_of(common_);
  const double along = dot_product(common_, direction) / common_length;
  const double wanted = level_.value_or(1);
  if (along <= wanted || along >= 1) return;
  const double stretch = std::sqrt((1 - wanted * wanted) / (1 - along * along));
  for (int64_t j = 0; j < shape_.dimensions; ++j) {
    const double common = common_[j] / common_length;
    direction[j] = static_cast<float>(wanted * common + stretch * (direction[j] - along * common));
  }
}

void NewCentres::shape(int64_t row, std::span<float> centres) const {
  const std::span<float> direction = centres.first(shape_.dimensions);
  scale_to(1, direction);
  if (level_ && !shape_.has_biases()) turn_to_level(direction);
  scale_to(length_, direction);
  if (shape_.has_biases()) centres[shape_.dimensions] = static_cast<float>(level_.value_or(0));
  add_sub_centres(centres, shape_.width, /*given=*/1, seed_, shape_.mine.begin + row);
}

}  // namespace throng
