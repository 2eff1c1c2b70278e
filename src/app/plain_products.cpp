#include "app/plain_products.hpp"

#include <algorithm>

#include "core/random.hpp"
#include "core/timer.hpp"
#include "device/device.hpp"
#include "device/product.hpp"

namespace throng {

Array random_matrix(const Device& device, DType type, int64_t rows, int64_t columns) {
  const Random random(1, "bench head");
  std::vector<float> values(rows * columns);
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = random.uniform(i, -1, 1);
  Array matrix(device, type, rows, columns);
  copy(host_buffer(values, columns), matrix);
  return matrix;
}

PlainProducts::PlainProducts(const Device& device, DType type, int64_t rows, int64_t inner, Collectives& ranks)
    : ranks_(ranks) {
  const int64_t side = kind_of(device) == "cuda" ? 8192 : 2048;
  cases_.push_back({random_matrix(device, type, side, side), random_matrix(device, type, side, side),
                    Array(device, type, side, side)});
  cases_.push_back({random_matrix(device, type, rows, inner), random_matrix(device, type, 2 * side, inner),
                    Array(device, type, rows, 2 * side)});
  for (const Case& product : cases_) multiply_for_training(product.a, transposed(product.b), product.out);
  ranks_.synchronise();
}

void PlainProducts::time_once() {
  for (Case& product : cases_) {
    const Stopwatch clock;
    multiply_for_training(product.a, transposed(product.b), product.out);
    ranks_.synchronise();
    product.rates.push_back(2.0 * static_cast<double>(product.out.size() * product.a.columns) / clock.seconds());
  }
}

double PlainProducts::operations_per_s() const { return std::max(median(cases_[0].rates), median(cases_[1].rates)); }

}  // namespace throng
