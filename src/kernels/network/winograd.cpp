#include "kernels/network/winograd.hpp"

#include "kernels/launch.hpp"

namespace throng::kernels::winograd {
namespace {

/// Channels whose half-transformed tile stays in the first cache.
constexpr int kStrip = 64;

// Each of these is a matrix L, applied to one line. A tile X becomes L X L'.
struct InputLine {
  static constexpr int kIn = 6, kOut = 6;
  KOKKOS_FORCEINLINE_FUNCTION static void apply(const float* x, float* y) {
    y[0] = 4 * x[0] - 5 * x[2] + x[4];
    y[1] = (x[4] - 4 * x[2]) + (x[3] - 4 * x[1]);
    y[2] = (x[4] - 4 * x[2]) - (x[3] - 4 * x[1]);
    y[3] = (x[4] - x[2]) + 2 * (x[3] - x[1]);
    y[4] = (x[4] - x[2]) - 2 * (x[3] - x[1]);
    y[5] = 4 * x[1] - 5 * x[3] + x[5];
  }
};

struct OutputLine {
  static constexpr int kIn = 6, kOut = 4;
  KOKKOS_FORCEINLINE_FUNCTION static void apply(const float* x, float* y) {
    y[0] = x[0] + (x[1] + x[2]) + (x[3] + x[4]);
    y[1] = (x[1] - x[2]) + 2 * (x[3] - x[4]);
    y[2] = (x[1] + x[2]) + 4 * (x[3] + x[4]);
    y[3] = (x[1] - x[2]) + 8 * (x[3] - x[4]) + x[5];
  }
};

struct OutputGradientLine {
  static constexpr int kIn = 4, kOut = 6;
  KOKKOS_FORCEINLINE_FUNCTION static void apply(const float* x, float* y) {
    y[0] = x[0];
    y[1] = (x[0] + x[2]) + (x[1] + x[3]);
    y[2] = (x[0] + x[2]) - (x[1] + x[3]);
    y[3] = (x[0] + 4 * x[2]) + 2 * (x[1] + 4 * x[3]);
    y[4] = (x[0] + 4 * x[2]) - 2 * (x[1] + 4 * x[3]);
    y[5] = x[3];
  }
};

struct FilterLine {
  static constexpr int kIn = 3, kOut = 6;
  KOKKOS_FORCEINLINE_FUNCTION static void apply(const float* x, float* y) {
    y[0] = x[0] * 0.25F;
    y[1] = (x[0] + x[2] + x[1]) * (-1.0F / 6);
    y[2] = (x[0] + x[2] - x[1]) * (-1.0F / 6);
    y[3] = (x[0] + 4 * x[2] + 2 * x[1]) * (1.0F / 24);
    y[4] = (x[0] + 4 * x[2] - 2 * x[1]) * (1.0F / 24);
    y[5] = x[2];
  }
};

struct FilterGradientLine {
  static constexpr int kIn = 6, kOut = 3;
  KOKKOS_FORCEINLINE_FUNCTION static void apply(const float* x, float* y) {
    y[0] = (6 * x[0] - 4 * (x[1] + x[2]) + (x[3] + x[4])) * (1.0F / 24);
    y[1] = (2 * (x[2] - x[1]) + (x[3] - x[4])) * (1.0F / 12);
    y[2] = ((x[3] + x[4]) - (x[1] + x[2])) * (1.0F / 6) + x[5];
  }
};

// Each of these gives the channels at (row, column) of a tile, or null outside the image.
template <class T>
struct ImagePlaces {
  using Value = T;
  T* pixels;
  int64_t height, width, channels, first_tile;
  int64_t margin;

  ImagePlaces(const Tiles& tiles, int64_t around)
      : pixels(tiles.pixels.as<T>()),
        height(tiles.height),
        width(tiles.width),
        channels(tiles.pixels.columns),
        first_tile(tiles.chosen.begin),
        margin(around) {}

  struct Window {
    const ImagePlaces& all;
    int64_t image, top, left;
    KOKKOS_FORCEINLINE_FUNCTION T* operator()(int row, int column) const {
      const int64_t y = top + row;
      const int64_t x = left + column;
      if (y < 0 || y >= all.height || x < 0 || x >= all.width) return nullptr;
      return all.pixels + ((image * all.height + y) * all.width + x) * all.channels;
    }
  };

  KOKKOS_FORCEINLINE_FUNCTION Window of(int64_t index) const {
    const int64_t across = ceil_div(width, kTile);
    const int64_t down = ceil_div(height, kTile);
    const int64_t tile = first_tile + index;
    return {*this, tile / across / down, tile / across % down * kTile - margin, tile % across * kTile - margin};
  }
};

/// Planes and filters, which have no outside.
struct EvenPlaces {
  using Value = float;
  float* first;
  int64_t tile_stride, row_stride, column_stride;

  KOKKOS_FORCEINLINE_FUNCTION EvenPlaces of(int64_t index) const {
    return {first + index * tile_stride, 0, row_stride, column_stride};
  }
  KOKKOS_FORCEINLINE_FUNCTION float* operator()(int row, int column) const {
    return first + row * row_stride + column * column_stride;
  }
};

EvenPlaces places_of_planes(const Buffer& planes) {
  const int64_t plane = planes.size() / kPlanes;
  return {planes.as<float>(), planes.columns, 6 * plane, plane};
}

EvenPlaces places_of_filters(const Buffer& filters, bool turned) {
  const int64_t tap = filters.columns / 9;
  if (turned) return {filters.as<float>() + 8 * tap, filters.columns, -3 * tap, -tap};
  return {filters.as<float>(), filters.columns, 3 * tap, tap};
}

template <class Line, class In, class Window>
KOKKOS_FORCEINLINE_FUNCTION void down_columns(const Window& from, int base, int count,
                                              float (&half)[Line::kOut][Line::kIn][kStrip]) {
  const In zeros[kStrip] = {};
  for (int column = 0; column < Line::kIn; ++column) {
    const In* in[Line::kIn];
    for (int row = 0; row < Line::kIn; ++row) in[row] = from(row, column) != nullptr ? from(row, column) + base : zeros;
#pragma omp simd
    for (int c = 0; c < count; ++c) {
      float x[Line::kIn];
      float y[Line::kOut];
      for (int row = 0; row < Line::kIn; ++row) x[row] = widen(in[row][c]);
      Line::apply(x, y);
      for (int row = 0; row < Line::kOut; ++row) half[row][column][c] = y[row];
    }
  }
}

template <class Line, bool kAdds, class Out, class Window>
KOKKOS_FORCEINLINE_FUNCTION void along_rows(const float (&half)[Line::kOut][Line::kIn][kStrip], int base, int count,
                                            const Window& to) {
  Out outside[kStrip];
  for (int row = 0; row < Line::kOut; ++row) {
    Out* out[Line::kOut];
    for (int column = 0; column < Line::kOut; ++column) {
      out[column] = to(row, column) != nullptr ? to(row, column) + base : outside;
    }
#pragma omp simd
    for (int c = 0; c < count; ++c) {
      float x[Line::kIn];
      float y[Line::kOut];
      for (int column = 0; column < Line::kIn; ++column) x[column] = half[row][column][c];
      Line::apply(x, y);
      for (int column = 0; column < Line::kOut; ++column) {
        out[column][c] = narrow<Out>(kAdds ? widen(out[column][c]) + y[column] : y[column]);
      }
    }
  }
}

/// `planes` is one of the two sides, and gives the counts of tiles and channels.
template <class Line, bool kAdds = false, class From, class To>
void transform(const char* label, const Buffer& planes, const From& from, const To& to) {
  const auto channels = static_cast<int>(planes.columns);
  for_each(
      label, planes.rows / kPlanes, KOKKOS_LAMBDA(int64_t tile) {
        float half[Line::kOut][Line::kIn][kStrip];
        for (int base = 0; base < channels; base += kStrip) {
          const int count = channels - base < kStrip ? channels - base : kStrip;
          down_columns<Line, typename From::Value>(from.of(tile), base, count, half);
          along_rows<Line, kAdds, typename To::Value>(half, base, count, to.of(tile));
        }
      });
}

}  // namespace

void transform_input(const Tiles& input, Buffer planes) {
  with_float_type(input.pixels.type, [&](auto value) {
    transform<InputLine>("winograd: input", planes, ImagePlaces<decltype(value)>(input, 1), places_of_planes(planes));
  });
}

void transform_output(Buffer planes, const Tiles& output) {
  with_float_type(output.pixels.type, [&](auto value) {
    transform<OutputLine>("winograd: output", planes, places_of_planes(planes),
                          ImagePlaces<decltype(value)>(output, 0));
  });
}

void transform_output_gradient(const Tiles& gradient, Buffer planes) {
  with_float_type(gradient.pixels.type, [&](auto value) {
    transform<OutputGradientLine>("winograd: output's gradient", planes, ImagePlaces<decltype(value)>(gradient, 0),
                                  places_of_planes(planes));
  });
}

void transform_filters(Buffer filters, bool turned, Buffer planes) {
  transform<FilterLine>("winograd: filters", planes, places_of_filters(filters, turned), places_of_planes(planes));
}

void add_filter_gradient(Buffer planes, Buffer filters) {
  transform<FilterGradientLine, /*kAdds=*/true>("winograd: filters' gradient", planes, places_of_planes(planes),
                                                places_of_filters(filters, false));
}

}  // namespace throng::kernels::winograd
