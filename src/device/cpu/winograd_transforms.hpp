// The transforms of Winograd's convolution (winograd.cpp). Transformed values are [36 x count, channels] fp32: a matrix
// for each of the 6 x 6 positions, with a row for each tile or for each output channel's filter.
#pragma once

#include <ATen/Parallel.h>

#include <algorithm>

#include "core/buffer.hpp"

namespace throng::winograd {

constexpr int kTile = 4;
constexpr int kPositions = 36;
/// The channels that are transformed together: so few that their half-transformed tile stays in the L1 cache.
constexpr int kStrip = 64;

// A rule multiplies one row or column by a fixed kOut x kIn matrix L, so a tile X becomes L X L'. The two rules for
// gradients are the transposes of OutputRule and FilterRule.
struct InputRule {
  static constexpr int kIn = 6, kOut = 6;
  [[gnu::always_inline]] static void apply(const float* x, float* y) {
    y[0] = 4 * x[0] - 5 * x[2] + x[4];
    y[1] = (x[4] - 4 * x[2]) + (x[3] - 4 * x[1]);
    y[2] = (x[4] - 4 * x[2]) - (x[3] - 4 * x[1]);
    y[3] = (x[4] - x[2]) + 2 * (x[3] - x[1]);
    y[4] = (x[4] - x[2]) - 2 * (x[3] - x[1]);
    y[5] = 4 * x[1] - 5 * x[3] + x[5];
  }
};

struct OutputRule {
  static constexpr int kIn = 6, kOut = 4;
  [[gnu::always_inline]] static void apply(const float* x, float* y) {
    y[0] = x[0] + (x[1] + x[2]) + (x[3] + x[4]);
    y[1] = (x[1] - x[2]) + 2 * (x[3] - x[4]);
    y[2] = (x[1] + x[2]) + 4 * (x[3] + x[4]);
    y[3] = (x[1] - x[2]) + 8 * (x[3] - x[4]) + x[5];
  }
};

struct OutputGradientRule {
  static constexpr int kIn = 4, kOut = 6;
  [[gnu::always_inline]] static void apply(const float* x, float* y) {
    y[0] = x[0];
    y[1] = (x[0] + x[2]) + (x[1] + x[3]);
    y[2] = (x[0] + x[2]) - (x[1] + x[3]);
    y[3] = (x[0] + 4 * x[2]) + 2 * (x[1] + 4 * x[3]);
    y[4] = (x[0] + 4 * x[2]) - 2 * (x[1] + 4 * x[3]);
    y[5] = x[3];
  }
};

struct FilterRule {
  static constexpr int kIn = 3, kOut = 6;
  [[gnu::always_inline]] static void apply(const float* x, float* y) {
    y[0] = x[0] * 0.25F;
    y[1] = (x[0] + x[2] + x[1]) * (-1.0F / 6);
    y[2] = (x[0] + x[2] - x[1]) * (-1.0F / 6);
    y[3] = (x[0] + 4 * x[2] + 2 * x[1]) * (1.0F / 24);
    y[4] = (x[0] + 4 * x[2] - 2 * x[1]) * (1.0F / 24);
    y[5] = x[2];
  }
};

struct FilterGradientRule {
  static constexpr int kIn = 6, kOut = 3;
  [[gnu::always_inline]] static void apply(const float* x, float* y) {
    y[0] = (6 * x[0] - 4 * (x[1] + x[2]) + (x[3] + x[4])) * (1.0F / 24);
    y[1] = (2 * (x[2] - x[1]) + (x[3] - x[4])) * (1.0F / 12);
    y[2] = ((x[3] + x[4]) - (x[1] + x[2])) * (1.0F / 6) + x[5];
  }
};

/// Consecutive tiles of some images. Tiles are numbered image by image, and row by row.
struct Tiles {
  Buffer pixels;  ///< [images x height x width, channels] of any float type
  int64_t height, width, first;
};

// A grid addresses the values of one side of a transform: of(tile)(row, column) points at that place's channels.
/// Images, whose tiles reach `margin` pixels beyond their 4 x 4. A place outside the image is null.
template <class T>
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
};

inline StridedGrid grid_of_transformed(const Buffer& transformed) {
  const int64_t matrix = transformed.size() / kPositions;
  return {transformed.as<float>(), transformed.columns, 6 * matrix, matrix};
}

/// `filters` is [out_channels, 3 x 3 x in_channels] fp32. `rotated` turns each by 180 degrees.
inline StridedGrid grid_of_filters(const Buffer& filters, bool rotated) {
  const int64_t tap = filters.columns / 9;
  if (rotated) return {filters.as<float>() + 8 * tap, filters.columns, -3 * tap, -tap};
  return {filters.as<float>(), filters.columns, 3 * tap, tap};
}

template <class Rule, class In, class Window>
[[gnu::always_inline]] inline void down_columns(const Window& from, int base, int count,
                                                float (&half)[Rule::kOut][Rule::kIn][kStrip]) {
  const In zeros[kStrip] = {};
  for (int column = 0; column < Rule::kIn; ++column) {
    const In* in[Rule::kIn];
    for (int row = 0; row < Rule::kIn; ++row) in[row] = from(row, column) != nullptr ? from(row, column) + base : zeros;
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

/// `transformed` is the memory behind `from` or `to`, and gives the counts of tiles and channels.
template <class Rule, bool kAdds = false, class From, class To>
void transform(const Buffer& transformed, const From& from, const To& to) {
  const auto channels = static_cast<int>(transformed.columns);
  at::parallel_for(0, transformed.rows / kPositions, 1, [&](int64_t begin, int64_t end) {
    float half[Rule::kOut][Rule::kIn][kStrip];
    for (int64_t tile = begin; tile < end; ++tile) {
      for (int base = 0; base < channels; base += kStrip) {
        const int count = std::min(channels - base, kStrip);
        down_columns<Rule, typename From::Value>(from.of(tile), base, count, half);
        along_rows<Rule, kAdds, typename To::Value>(half, base, count, to.of(tile));
      }
    }
  });
}

/// OutputRule writes the images' tiles from `transformed`. The other rules read them into it.
template <class Rule>
void transform_tiles(const Tiles& tiles, const Buffer& transformed) {
  const auto run = [&]<class T>(T /*type*/) {
    if constexpr (std::is_same_v<Rule, OutputRule>) {
      transform<Rule>(transformed, grid_of_transformed(transformed), ImageGrid<T>{tiles, 0});
    } else {
      transform<Rule>(transformed, ImageGrid<T>{tiles, (Rule::kIn - kTile) / 2}, grid_of_transformed(transformed));
    }
  };
  if (tiles.pixels.type == DType::kBFloat16) return run(BFloat16{});
  if (tiles.pixels.type == DType::kFloat16) return run(Float16{});
  run(float{});
}

}  // namespace throng::winograd
