// Clustering adds in fixed point. A sum of integers is the same in any order, and so on any ranks; and a term that is
// taken out again leaves no trace.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "core/buffer.hpp"

namespace throng {

/// The integer that stands for 1. Sums of values within [-1, 1] then fit 64 bits for kMostClusteredRows rows.
constexpr int64_t kFixedOne = int64_t{1} << 30;
constexpr int64_t kMostClusteredRows = 8'000'000'000;

inline int64_t to_fixed(double value) { return std::llrint(value * kFixedOne); }
inline double from_fixed(int64_t value) { return static_cast<double>(value) / kFixedOne; }

/// `row` is one row of fp32, fp64, int32 or int64, on the host.
double norm_of(const Buffer& row);

/// Scales a row to a norm of kFixedOne, and rounds it. The result is the row's "direction".
void fix_direction(const Buffer& row, std::span<int32_t> direction);

/// Scales a row to a norm of 1, and rounds it to fp32. Returns whether that changed `unit`. A row of zeros, which has
/// no direction, leaves it alone.
bool point_along(const Buffer& row, std::span<float> unit);

}  // namespace throng
