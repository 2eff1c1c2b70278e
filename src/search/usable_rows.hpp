// Which rows a search can score, and what it says of the others.
#pragma once

#include <string_view>

#include "search/embeddings.hpp"

namespace throng {

/// Norms between these keep every product and quotient of a score inside double's range.
constexpr double kSmallestNorm = 1e-100;
constexpr double kLargestNorm = 1e100;

/// Throws an InputError that says why the row's norm lies outside those. `cure_for_zeros` is a sentence.
[[noreturn]] void refuse_row(const Embeddings& side, int64_t row, std::string_view cure_for_zeros);

}  // namespace throng
