#include "objective/contrastive/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace throng {
namespace {

using Vector = std::vector<double>;
using Table = std::vector<Vector>;

constexpr double kShortest = 1e-12;

double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// An image's or a text's embedding.
struct Embedding {
  Embedding(const double* raw, int64_t dimensions)
      : unit(raw, raw + dimensions), norm(std::sqrt(dot(unit, unit))), by_unit(dimensions) {
    for (double& value : unit) value /= std::max(norm, kShortest);
  }

  void add_gradient(double factor, const Embedding& other) {
    for (size_t k = 0; k < unit.size(); ++k) by_unit[k] += factor * other.unit[k];
  }

  void append_raw_gradient(Vector& all) const {
    const double along = norm < kShortest ? 0 : dot(by_unit, unit);
    for (size_t k = 0; k < unit.size(); ++k) all.push_back((by_unit[k] - along * unit[k]) / std::max(norm, kShortest));
  }

  Vector unit;
  double norm;
  Vector by_unit;  ///< the loss's gradient by `unit`
};

/// How many of the batch's samples are copies of each distinct pair.
struct Copies {
  Vector counts;

  /// The copies of pair `j` that are negatives for one copy of pair `i`: all but itself.
  double negatives(size_t i, size_t j) const { return std::max(0.0, counts[j] - (i == j ? 1 : 0)); }
};

/// The summed loss, and its derivatives by single logits.
struct Slopes {
  explicit Slopes(size_t pairs) : of_pairs(pairs), of_negatives(pairs, Vector(pairs)) {}

  double loss = 0;
  Vector of_pairs;     ///< [pairs]
  Table of_negatives;  ///< [images, texts]
};

/// -log(the probability of place `own` in a softmax), in a form that keeps a tiny loss.
double softmax_loss(const Vector& logits, size_t own, const Copies& copies) {
  const double peak = *std::ranges::max_element(logits);
  double others = 0;
  for (size_t j = 0; j < logits.size(); ++j) others += copies.negatives(own, j) * std::exp(logits[j] - peak);
  return softplus(peak + std::log(others) - logits[own]);
}

Slopes clip_slopes(const Table& logits, const Copies& copies) {
  const size_t pairs = logits.size();
  Slopes slopes(pairs);
  for (size_t i = 0; i < pairs; ++i) {
    if (copies.counts[i] == 0) continue;
    Vector column;
    for (const Vector& row : logits) column.push_back(row[i]);
    const double in_row = softmax_loss(logits[i], i, copies);
    const double in_column = softmax_loss(column, i, copies);
    slopes.loss += copies.counts[i] * (in_row + in_column) / 2;
    slopes.of_pairs[i] = (std::expm1(-in_row) + std::expm1(-in_column)) / 2;
    for (size_t j = 0; j < pairs; ++j) {
      if (copies.counts[j] == 0) continue;
      slopes.of_negatives[i][j] += std::exp(logits[i][j] - logits[i][i] - in_row) / 2;
      slopes.of_negatives[j][i] += std::exp(logits[j][i] - logits[i][i] - in_column) / 2;
    }
  }
  return slopes;
}

Slopes siglip_slopes(const Table& logits, const Copies& copies) {
  const size_t pairs = logits.size();
  Slopes slopes(pairs);
  for (size_t i = 0; i < pairs; ++i) {
    slopes.loss += copies.counts[i] * softplus(-logits[i][i]);
    slopes.of_pairs[i] = -sigmoid(-logits[i][i]);
    for (size_t j = 0; j < pairs; ++j) {
      slopes.loss += copies.counts[i] * copies.negatives(i, j) * softplus(logits[i][j]);
      slopes.of_negatives[i][j] = sigmoid(logits[i][j]);
    }
  }
  return slopes;
}

}  // namespace

ContrastiveResult reference_contrastive(ObjectiveKind kind, const ContrastiveBatch& batch) {
  std::vector<Embedding> images;
  std::vector<Embedding> texts;
  for (int64_t start = 0; start < std::ssize(batch.pairs); start += 2 * batch.dimensions) {
    images.emplace_back(&batch.pairs[start], batch.dimensions);
    texts.emplace_back(&batch.pairs[start + batch.dimensions], batch.dimensions);
  }
  const size_t pairs = images.size();
  Copies copies{Vector(pairs)};
  for (const int64_t pick : batch.picks) ++copies.counts.at(pick);

  const double scale = std::exp(batch.log_scale);
  Table logits(pairs, Vector(pairs));
  for (size_t i = 0; i < pairs; ++i) {
    for (size_t j = 0; j < pairs; ++j) logits[i][j] = scale * dot(images[i].unit, texts[j].unit) + batch.bias;
  }
  const Slopes slopes = kind == ObjectiveKind::kClip ? clip_slopes(logits, copies) : siglip_slopes(logits, copies);

  const auto samples = static_cast<double>(batch.picks.size());
  ContrastiveResult result{.loss = slopes.loss / samples};
  // One copy of image i meets text j `in_row` times, and one copy of text j meets image i `in_column` times.
  const auto add = [&](size_t i, size_t j, double slope, double in_row, double in_column) {
    images[i].add_gradient(in_row * slope * scale / samples, texts[j]);
    texts[j].add_gradient(in_column * slope * scale / samples, images[i]);
    const double by_bias = copies.counts[i] * in_row * slope / samples;
    const double by_log_scale = by_bias * (logits[i][j] - batch.bias);
    result.bias_gradient += by_bias;
    result.bias_terms += std::abs(by_bias);
    result.log_scale_gradient += by_log_scale;
    result.log_scale_terms += std::abs(by_log_scale);
  };
  for (size_t i = 0; i < pairs; ++i) {
    add(i, i, slopes.of_pairs[i], 1, 1);
    for (size_t j = 0; j < pairs; ++j) {
      add(i, j, slopes.of_negatives[i][j], copies.negatives(i, j), copies.negatives(j, i));
    }
  }
  for (size_t i = 0; i < pairs; ++i) {
    images[i].append_raw_gradient(result.gradient);
    texts[i].append_raw_gradient(result.gradient);
  }
  return result;
}

}  // namespace throng
