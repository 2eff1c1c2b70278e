// Transposing on a CPU, for factors that a product's kernel takes only by rows.
#pragma once

#include <algorithm>
#include <cstring>

#include "core/floats.hpp"

namespace throng {

/// The rows that transpose_rows() takes at once.
constexpr int kTransposedRows = 4;

/// Sets out[column * out_stride + row] to rows[row][column]. A null row counts as zeros.
template <class T>
void transpose_rows(const T* const (&rows)[kTransposedRows], int64_t columns, float* out, int64_t out_stride) {
  constexpr int64_t kColumns = 64;
  static constexpr T kZeros[kColumns] = {};
  for (int64_t base = 0; base < columns; base += kColumns) {
    const int64_t count = std::min(kColumns, columns - base);
    const T* in[kTransposedRows];
    for (int row = 0; row < kTransposedRows; ++row) in[row] = rows[row] != nullptr ? rows[row] + base : kZeros;
    float interleaved[kColumns][kTransposedRows];  // a compiler makes this with shuffles, and `out` with scatters
#pragma omp simd
    for (int64_t column = 0; column < count; ++column) {
      for (int row = 0; row < kTransposedRows; ++row) interleaved[column][row] = widen(in[row][column]);
    }
    for (int64_t column = 0; column < count; ++column)
      memcpy(out + (base + column) * out_stride, interleaved[column], sizeof(interleaved[column]));
  }
}

}  // namespace throng
