// Retrieval by brute force, and sets on which it is hard to get right.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/random.hpp"

namespace throng::test {

struct PlainSet {
  int64_t dimensions;
  std::vector<float> values;
  std::vector<int64_t> labels;
  std::vector<int64_t> cameras;  ///< may be empty

  int64_t rows() const { return std::ssize(labels); }
  const float* row(int64_t i) const { return &values[i * dimensions]; }
};

/// The definition, as docs/retrieval.md words it.
inline double plain_dot(const float* a, const float* b, int64_t length) {
  std::array<double, 16> sums{};
  const int64_t whole = length / 16 * 16;
  for (int64_t i = 0; i < whole; ++i) sums[i % 16] += static_cast<double>(a[i]) * b[i];
  for (int half = 8; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  for (int64_t i = whole; i < length; ++i) sums[0] += static_cast<double>(a[i]) * b[i];
  return sums[0];
}

/// One query's scores against the whole gallery.
inline std::vector<double> plain_scores(const PlainSet& queries, int64_t query, const PlainSet& gallery, bool cosine) {
  const int64_t length = queries.dimensions;
  const auto norm = [&](const float* row) { return std::sqrt(plain_dot(row, row, length)); };
  const double query_norm = norm(queries.row(query));
  std::vector<double> scores(gallery.rows());
  for (int64_t j = 0; j < gallery.rows(); ++j) {
    scores[j] = plain_dot(queries.row(query), gallery.row(j), length);
    if (cosine) scores[j] /= query_norm * norm(gallery.row(j));
  }
  return scores;
}

/// Rows from the best to the worst, without `left_out`.
inline std::vector<int64_t> plain_order(const std::vector<double>& scores, int64_t left_out = -1) {
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase(order, left_out);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
  return order;
}

enum class Hardness { kRandom, kIntegers, kNearTies, kCollapsed, kWildNorms, kWorstRounding };
constexpr int kHardnesses = 6;

inline float hard_value(Hardness hardness, const Random& row, int64_t column) {
  const Random world(0, "prototypes");
  switch (hardness) {
    case Hardness::kIntegers:
      return column == 0 ? 1.0F : static_cast<float>(row.below(column, 3) - 1);
    case Hardness::kNearTies:  // three vectors, some copies of them exact and some off in a last bit
      return world.fork(row.below(-1, 3)).normal(column) * (row.below(column, 20) == 0 ? 1 + 0x1p-23F : 1);
    case Hardness::kCollapsed:
      return world.normal(column);
    case Hardness::kWildNorms:
      return row.normal(column) * std::pow(10.0F, row.uniform(-1, -30, 30));
    case Hardness::kWorstRounding:  // about halfway between two bf16 values, so that a row's errors all lean one way
      return 1 + 0x1p-8F * row.uniform(-1, 0.9F, 1.1F) + 0x1p-14F * row.uniform(column);
    default:
      return row.normal(column);
  }
}

/// Labels lie in [-1, classes).
inline PlainSet hard_set(Hardness hardness, int64_t rows, int64_t dimensions, int64_t classes, const Random& random) {
  PlainSet set{dimensions, {}, {}};
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < dimensions; ++j) set.values.push_back(hard_value(hardness, random.fork(i), j));
    set.labels.push_back(random.below(i, classes + 1) - 1);
  }
  return set;
}

}  // namespace throng::test
