// The transforms of Winograd's convolution (winograd.cpp): from tiles of an image, or from filters, to a square of
// positions and back. Each applies one of winograd_rules.hpp to many channels at once.
#pragma once

#include <ATen/Parallel.h>

#include <algorithm>

#include "core/buffer.hpp"
#include "device/cpu/transpose.hpp"

namespace throng::winograd {

/// The channels that are transformed together: so few that their half-transformed tile stays in the L1 cache.
constexpr int kStrip = 64;

/// Consecutive tiles of some images. Tiles are numbered image by image, and row by row.
struct Tiles {
  Buffer pixels;  ///< [images x height x width, channels] of any float type
  int64_t height, width, first;
};

// A grid addresses the values of one side of a transform: of(tile)(row, column) points at that place's channels.
/// Images, whose tiles reach `margin` pixels beyond their kTile x kTile. A place outside the image is null.
template <int kTile, class T>
struct ImageGrid {
  using Value = T;
  Tiles tiles;
  int64_t margin;
  T* pixels = tiles.pixels.as<T>();

  [[gnu::always_inline]] auto of(int64_t index) const {
    const int64_t across = ceil_div(tiles.width, kTile);
    const int64_t down = ceil_div(tiles.height, kTile);
    const int64_t tile = tiles.first + index;
    const int64_t image = tile / across / down;
    const int64_t top = tile / across % down * kTile - margin;
    const int64_t left = tile % across * kTile - margin;
    return [this, image, top, left](int row, int column) -> T* {
      const int64_t y = top + row;
      const int64_t x = left + column;
      if (y < 0 || y >= tiles.height || x < 0 || x >= tiles.width) return nullptr;
      return pixels + ((image * tiles.height + y) * tiles.width + x) * tiles.pixels.columns;
    };
  }
};

/// Filters or transformed values, which have no outside.
struct StridedGrid {
  using Value = float;
  float* first;
  int64_t tile_stride, row_stride, column_stride;

  StridedGrid of(int64_t index) const { return {first + index * tile_stride, 0, row_stride, column_stride}; }
  float* operator()(int row, int column) const { return first + row * row_stride + column * column_stride; }
  /// Where the rows follow each other, this counts the places row by row.
  float* at_position(int64_t position) const { return first + position * column_stride; }
};

template <class Rule, class In, class Window>
[[gnu::always_inline]] inline void down_columns(const Window& from, int base, int count,
                                                float (&half)[Rule::kOut][Rule::kIn][kStrip]) {
  static constexpr In kZeros[kStrip] = {};
  for (int column = 0; column < Rule::kIn; ++column) {
    const In* in[Rule::kIn];
    for (int row = 0; row < Rule::kIn; ++row)
      in[row] = from(row, column) != nullptr ? from(row, column) + base : kZeros;
#pragma omp simd
    for (int c = 0; c < count; ++c) {
      float x[Rule::kIn];
      float y[Rule::kOut];
      for (int row = 0; row < Rule::kIn; ++row) x[row] = widen(in[row][c]);
      Rule::apply(x, y);
      for (int row = 0; row < Rule::kOut; ++row) half[row][column][c] = y[row];
    }
  }
}

template <class Rule, bool kAdds, class Out, class Window>
[[gnu::always_inline]] inline void along_rows(const float (&half)[Rule::kOut][Rule::kIn][kStrip], int base, int count,
                                              const Window& to) {
  Out outside[kStrip];
  for (int row = 0; row < Rule::kOut; ++row) {
    Out* out[Rule::kOut];
    for (int column = 0; column < Rule::kOut; ++column) {
      out[column] = to(row, column) != nullptr ? to(row, column) + base : outside;
    }
#pragma omp simd
    for (int c = 0; c < count; ++c) {
      float x[Rule::kIn];
      float y[Rule::kOut];
      for (int column = 0; column < Rule::kIn; ++column) x[column] = half[row][column][c];
      Rule::apply(x, y);
      for (int column = 0; column < Rule::kOut; ++column) {
        out[column][c] = narrow<Out>(kAdds ? widen(out[column][c]) + y[column] : y[column]);
      }
    }
  }
}

template <class Rule, bool kAdds = false, class From, class To>
void transform(int64_t tiles, int64_t channels, const From& from, const To& to) {
  at::parallel_for(0, tiles, 1, [&](int64_t begin, int64_t end) {
    alignas(64) float half[Rule::kOut][Rule::kIn][kStrip];
    for (int64_t tile = begin; tile < end; ++tile) {
      const auto source = from.of(tile);
      const auto target = to.of(tile);
      const auto strip = [&](int base, int count) __attribute__((always_inline)) {
        down_columns<Rule, typename From::Value>(source, base, count, half);
        along_rows<Rule, kAdds, typename To::Value>(half, base, count, target);
      };
      int base = 0;
      for (; base + kStrip <= channels; base += kStrip) strip(base, kStrip);  // a count that the compiler knows
      if (base < channels) strip(base, static_cast<int>(channels - base));
    }
  });
}

/// Copies the pixels of the tiles, with tiles and channels exchanged. Zeros fill `tiles` up to kTransposedRows.
template <int kTile, class T>
void transpose_tiles(int64_t tiles, int64_t channels, const ImageGrid<kTile, T>& from, const StridedGrid& to) {
  at::parallel_for(0, kTile * kTile, 1, [&](int64_t begin, int64_t end) {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      const auto row = static_cast<int>(pixel / kTile);
      const auto column = static_cast<int>(pixel % kTile);
      for (const Range some : chunks({0, tiles}, kTransposedRows)) {
        const T* rows[kTransposedRows] = {};
        for (int64_t i = 0; i < some.size(); ++i) rows[i] = from.of(some.begin + i)(row, column);
        transpose_rows(rows, channels, to(row, column) + some.begin, to.tile_stride);
      }
    }
  });
}

/// Calls `use` with the ImageGrid of the tiles' type.
template <int kTile, class Use>
void with_grid(const Tiles& tiles, int64_t margin, const Use& use) {
  if (tiles.pixels.type == DType::kBFloat16) return use(ImageGrid<kTile, BFloat16>{tiles, margin});
  if (tiles.pixels.type == DType::kFloat16) return use(ImageGrid<kTile, Float16>{tiles, margin});
  use(ImageGrid<kTile, float>{tiles, margin});
}

}  // namespace throng::winograd
