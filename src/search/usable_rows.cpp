#include "search/usable_rows.hpp"

#include <cmath>

#include "core/error.hpp"

namespace throng {

void refuse_row(const Embeddings& side, int64_t row, std::string_view cure_for_zeros) {
  std::vector<double> values(side.dimensions());
  side.read({row, row + 1}, host_buffer(values, side.dimensions()));
  const std::string where = side.locate(row);
  for (const double value : values) {
    if (std::isfinite(value)) continue;
    throw InputError("{} holds {}. Embed it again, or remove the row.", where,
                     std::isnan(value) ? "a NaN" : "an infinity");
  }
  if (std::ranges::count(values, 0.0) == side.dimensions()) {
    throw InputError("{} is all zeros, and so has no cosine. {}", where, cure_for_zeros);
  }
  throw InputError("{} has a norm outside {} to {}. Scale the embeddings.", where, kSmallestNorm, kLargestNorm);
}

}  // namespace throng
