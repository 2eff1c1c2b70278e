#include "objective/distil/width_map.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/activity.hpp"
#include "core/random.hpp"
#include "device/product.hpp"
#include "kernels/head/distillation.hpp"
#include "plan/traffic.hpp"

namespace throng {
namespace {

/// The step at the peak of the learning rate's schedule. A mean of products of unit vectors has a norm of at most 1, so
/// the singular values stay within [0.5, 1.5], from where Newton-Schulz converges.
constexpr double kPeakRate = 0.5;
/// A usual step moves the singular values by a few hundredths, which this many iterations undo to fp32's precision.
/// What is left of a larger step goes in the next one.
constexpr int kIterations = 3;

/// [rows, columns], by Gram-Schmidt on normal numbers.
std::vector<float> random_orthonormal(int64_t rows, int64_t columns, Random random) {
  const int64_t length = std::max(rows, columns);
  std::vector<std::vector<double>> basis;
  std::vector<float> matrix(rows * columns);
  for (int64_t i = 0; i < std::min(rows, columns); ++i) {
    std::vector<double> next(length);
    for (int64_t j = 0; j < length; ++j) next[j] = random.normal(i * length + j);
    const auto dot = [&](const std::vector<double>& other) {
      return std::transform_reduce(next.begin(), next.end(), other.begin(), 0.0);
    };
    for (const std::vector<double>& earlier : basis) {
      const double along = dot(earlier);
      for (int64_t j = 0; j < length; ++j) next[j] -= along * earlier[j];
    }
    const double norm = std::sqrt(dot(next));
    for (int64_t j = 0; j < length; ++j) {
      next[j] /= norm;
      matrix[rows < columns ? i * columns + j : j * columns + i] = static_cast<float>(next[j]);
    }
    basis.push_back(std::move(next));
    beat();
  }
  return matrix;
}

}  // namespace

WidthMap::WidthMap(const Deck& deck, int64_t teacher_dimensions, const Device& device)
    : rate_(deck.optimizer.lr > 0 ? kPeakRate / (deck.optimizer.lr * static_cast<double>(deck.train.batch)) : 0),
      matrix_(to_device(device,
                        random_orthonormal(deck.backbone.embedding, teacher_dimensions, Random(deck.seed, "width map")),
                        teacher_dimensions)),
      direction_(device, DType::kFloat32, matrix_.rows, matrix_.columns),
      gram_(device, DType::kFloat32, std::min(matrix_.rows, matrix_.columns), std::min(matrix_.rows, matrix_.columns)) {
}

void WidthMap::apply(Buffer teacher, Buffer targets) const { multiply(teacher, transposed(matrix_), targets); }

void WidthMap::find_direction(Buffer student, Buffer teacher, Collectives& ranks) const {
  multiply(transposed(student), teacher, direction_);
  ranks.wait(ranks.all_reduce(direction_, Reduction::kSum));
}

void WidthMap::update(const StepInputs& inputs) const {
  kernels::move_along(matrix_, direction_, rate_, inputs.on_device());
  const Buffer& cubed = direction_;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    if (matrix_.rows < matrix_.columns) {
      multiply(matrix_, transposed(matrix_), gram_);
      multiply(gram_, matrix_, cubed);
    } else {
      multiply(transposed(matrix_), matrix_, gram_);
      multiply(matrix_, gram_, cubed);
    }
    kernels::newton_schulz_step(matrix_, cubed);
  }
}

ObjectiveCost WidthMap::cost(int64_t student_dimensions, int64_t teacher_dimensions, int ranks) {
  const int64_t narrower = std::min(student_dimensions, teacher_dimensions);
  const int64_t values = student_dimensions * teacher_dimensions;
  return {.state_bytes = values * 4,
          .largest_array_bytes = values * 4,
          .work_bytes = (values + narrower * narrower) * 4,
          .sent_bytes = sent_in_all_reduce(values * 4, ranks),
          .update_flops = 4.0 * kIterations * static_cast<double>(values * narrower)};
}

}  // namespace throng
