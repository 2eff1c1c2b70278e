#include "device/cpu/int16_product.hpp"

#include "core/random.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

/// Rows of very different sizes, as a softmax's are.
struct Lines {
  Lines(int64_t lines, int64_t inner, const char* purpose) : count(lines), length(inner), values(lines * inner) {
    const Random random(1, purpose);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = std::ldexp(random.uniform(i, -1, 1), static_cast<int>(i / length % 5) * 15 - 45);
    }
  }

  double dot(int64_t line, const Lines& other, int64_t other_line) const {
    double sum = 0;
    for (int64_t k = 0; k < length; ++k) {
      sum += static_cast<double>(values[line * length + k]) * other.values[other_line * length + k];
    }
    return sum;
  }

  Buffer buffer() const { return host_buffer(values, length); }

  int64_t count;
  int64_t length;
  std::vector<float> values;
};

std::vector<float> product_of(const Lines& left, const Lines& right) {
  std::vector<float> out(left.count * right.count);
  multiply_in_int16(left.buffer(), transposed(right.buffer()), host_buffer(out, right.count));
  return out;
}

TEST(Int16Product, ErrsByAShareOfEachResultsOwnNorms) {
  const Lines left(21, 1111, "left");
  const Lines right(37, 1111, "right");
  const std::vector<float> out = product_of(left, right);
  double squares = 0;
  for (int64_t i = 0; i < left.count; ++i) {
    for (int64_t j = 0; j < right.count; ++j) {
      const double norms = std::sqrt(left.dot(i, left, i) * right.dot(j, right, j));
      squares += std::pow((out[i * right.count + j] - left.dot(i, right, j)) / norms, 2);
    }
  }
  EXPECT_LT(std::sqrt(squares / static_cast<double>(out.size())), 3e-5);
}

TEST(Int16Product, NoSumOverflows) {
  for (const int64_t nonzero : {1, 2, 512}) {
    for (int step = 0; step < 64; ++step) {
      Lines line(1, 512, "line");
      std::ranges::fill(line.values, 0);
      std::fill_n(line.values.begin(), nonzero, -1 - static_cast<float>(step) / 64);
      EXPECT_EQ(product_of(line, line)[0], line.dot(0, line, 0));
    }
  }
}

TEST(Int16Product, WhatIsNotFiniteSpoilsItsOwnRowOrColumnAlone) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    Lines left(6, 600, "left");
    Lines right(18, 600, "right");
    const std::vector<float> before = product_of(left, right);
    left.values[2 * 600 + 7] = right.values[17 * 600 + 599] = bad;
    const std::vector<float> after = product_of(left, right);
    for (size_t at = 0; at < after.size(); ++at) {
      EXPECT_TRUE(at / 18 == 2 || at % 18 == 17 ? std::isnan(after[at]) : after[at] == before[at]) << at;
    }
  }
}

TEST(Int16Product, AKeptFactorGivesTheSameBitsAtAnySize) {
  PreparedFactor kept;
  for (const auto& [columns, inner] : {std::pair{5, 3}, {2100, 520}, {33, 1100}}) {
    const Lines left(7, inner, "left");
    const Lines right(columns, inner, "right");
    const std::vector<float> out(left.count * columns);
    kept.set(transposed(right.buffer()));
    kept.multiply(left.buffer(), host_buffer(out, columns));
    EXPECT_EQ(out, product_of(left, right));
  }
}

}  // namespace
}  // namespace throng
