#include "eval/cluster/fixed_point.hpp"

#include <array>
#include <numeric>

namespace throng {
namespace {

/// A sum of squares is this many interleaved sums, so that it vectorises and yet has one order.
constexpr size_t kPartialSums = 16;

template <class Visit>
auto with_values(const Buffer& row, const Visit& visit) {
  const auto size = static_cast<size_t>(row.size());
  if (row.type == DType::kFloat32) return visit(std::span(row.as<float>(), size));
  if (row.type == DType::kFloat64) return visit(std::span(row.as<double>(), size));
  if (row.type == DType::kInt32) return visit(std::span(row.as<int32_t>(), size));
  return visit(std::span(row.as<int64_t>(), size));
}

}  // namespace

double norm_of(const Buffer& row) {
  return with_values(row, [](auto values) {
    const auto square = [&](size_t i) { return static_cast<double>(values[i]) * static_cast<double>(values[i]); };
    std::array<double, kPartialSums> sums{};
    const size_t whole = values.size() - values.size() % kPartialSums;
    for (size_t base = 0; base < whole; base += kPartialSums) {
      for (size_t lane = 0; lane < kPartialSums; ++lane) sums[lane] += square(base + lane);
    }
    double total = std::accumulate(sums.begin(), sums.end(), 0.0);
    for (size_t i = whole; i < values.size(); ++i) total += square(i);
    return std::sqrt(total);
  });
}

void fix_direction(const Buffer& row, std::span<int32_t> direction) {
  const double scale = kFixedOne / norm_of(row);
  with_values(row, [&](auto values) {
    for (size_t i = 0; i < values.size(); ++i) {
      direction[i] = static_cast<int32_t>(std::rint(static_cast<double>(values[i]) * scale));
    }
  });
}

bool point_along(const Buffer& row, std::span<float> unit) {
  const double norm = norm_of(row);
  if (norm == 0 || std::isnan(norm)) return false;
  return with_values(row, [&](auto values) {
    bool changed = false;
    for (size_t i = 0; i < values.size(); ++i) {
      const auto value = static_cast<float>(static_cast<double>(values[i]) / norm);
      changed |= value != unit[i];
      unit[i] = value;
    }
    return changed;
  });
}

}  // namespace throng
