// The CPU's fast convolution: Winograd's, which does a 3 x 3 convolution of stride 1 and padding 1 in a quarter of the
// multiplications or less (Lavin and Gray, 2016). The image is cut into tiles of 4 x 4 or 7 x 7 outputs. Tiles and
// filters are transformed to 6 x 6 or 9 x 9, and each of those positions is then one matrix product over the channels.
//
// The transforms write their values as oneDNN's innermost kernel reads them, so that no product packs a factor, and a
// group of tiles is so small that it is still in the cache when it is read again.
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/empty.h>

#include "device/aten.hpp"
#include "device/convolution.hpp"
#include "device/cpu/depthwise.hpp"
#include "device/cpu/transpose.hpp"
#include "device/cpu/winograd_rules.hpp"
#include "device/cpu/winograd_transforms.hpp"
#include "device/processor.hpp"

namespace throng {
namespace winograd {
namespace {

/// The columns of a right factor that the kernel keeps in registers.
constexpr int64_t kPanel = 64;
/// A cache line, added to strides that would be powers of two, whose rows would all fall into the same sets of a cache.
constexpr int64_t kGap = 16;
constexpr int kTaps = 9;

/// Transformed tiles, as [tiles, kSide x kSide, channels].
template <int kSide>
struct TileLayout {
  int64_t channels;

  int64_t stride() const { return channels * kSide * kSide + kGap; }
  StridedGrid grid(float* memory) const { return {memory, stride(), kSide * channels, channels}; }
};

/// Transformed filters, as [kSide x kSide, panels, inner, a panel's columns]: each position's right factor.
template <int kSide>
struct FilterLayout {
  int64_t inner, columns;

  int64_t width() const { return std::min(columns, kPanel); }
  Chunks panels() const { return {columns, kPanel}; }
  int64_t position_stride() const { return panels().count() * inner * width() + kGap; }
  int64_t size() const { return position_stride() * kSide * kSide; }
  StridedGrid grid(float* memory, int64_t panel) const {
    return {memory + panel * inner * width(), width(), kSide * position_stride(), position_stride()};
  }
};

/// At each position, out = a b or out += a b. `b_of(panel)` and `out_of(panel)` give the grid of a panel's columns.
template <int kPositions, class Right, class Out>
void multiply_positions(const StridedGrid& a, const Right& b_of, const Out& out_of, int64_t rows, int64_t inner,
                        const Chunks& panels, bool adds) {
  at::parallel_for(0, kPositions * panels.count(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t position = task / panels.count();
      const int64_t panel = task % panels.count();
      const StridedGrid b = b_of(panel);
      const StridedGrid out = out_of(panel);
      at::native::cpublas::brgemm(rows, panels[panel].size(), inner, a.tile_stride, b.tile_stride, out.tile_stride,
                                  adds, a.at_position(position), b.at_position(position), out.at_position(position));
    }
  });
}

/// The channels from `first` on.
StridedGrid from_channel(StridedGrid grid, int64_t first) {
  grid.first += first;
  return grid;
}

template <class Tile>
int64_t tiles_of(const ConvolutionShape& shape) {
  return shape.images * ceil_div(shape.height, Tile::kSide) * ceil_div(shape.width, Tile::kSide);
}

template <class Tile>
class Convolution final : public FastConvolution {
  static constexpr int kTile = Tile::kSide;
  static constexpr int kPositions = (kTile + 2) * (kTile + 2);
  using TileLayout = winograd::TileLayout<kTile + 2>;
  using FilterLayout = winograd::FilterLayout<kTile + 2>;

 public:
  /// Those of a pass, for one input and one output channel.
  static int64_t multiplications(const ConvolutionShape& shape) { return tiles_of<Tile>(shape) * kPositions; }

  explicit Convolution(const ConvolutionShape& shape)
      : shape_(shape),
        groups_(tiles_of<Tile>(shape), ceil_div(tiles_of<Tile>(shape), group_size(shape))),
        forward_filters_{shape.in_channels, shape.out_channels},
        backward_filters_{shape.out_channels, shape.in_channels} {}

  void forward(Buffer input, Buffer filters, Buffer output) const override {
    const Workspace workspace = allocate();
    transform_forward_filters(workspace, filters);
    convolve(workspace, forward_filters_, input, output);
  }

  void backward(Buffer input, Buffer filters, Buffer output_gradient, Buffer input_gradient,
                Buffer filter_gradient) const override {
    const Workspace workspace = allocate();
    // The input's gradient is also a convolution: of the output's gradient, with the filters rotated and transposed.
    transform_backward_filters(workspace, filters);
    convolve(workspace, backward_filters_, output_gradient, input_gradient);
    if (filter_gradient.size() > 0) add_filter_gradient(workspace, input, output_gradient, filter_gradient);
  }

  int64_t workspace_bytes() const override {
    return (filter_floats() + 2 * tile_floats() + transposed_floats()) * size_of(DType::kFloat32);
  }

 private:
  struct Workspace {
    at::Tensor memory;
    float* filters;     ///< transformed, or the sums of their gradient
    float* from;        ///< a group's transformed tiles, before the products
    float* to;          ///< and after them
    float* transposed;  ///< a panel of filters, or a group's pixels
  };

  /// Each group reads all the filters, so wide layers take more tiles at a time.
  static int64_t group_size(const ConvolutionShape& shape) {
    const int64_t channels = shape.in_channels + shape.out_channels;
    return channels <= 128 ? 48 : (channels <= 512 ? 96 : 192);
  }

  /// A group's tiles, as the columns of a transposed matrix.
  int64_t padded_group() const { return ceil_div(groups_.largest(), kGap) * kGap; }
  int64_t filter_floats() const { return std::max(forward_filters_.size(), backward_filters_.size()); }
  int64_t tile_floats() const {
    const int64_t channels = std::max(shape_.in_channels, shape_.out_channels);
    return std::max(groups_.largest() * TileLayout{channels}.stride(), channels * TileLayout{padded_group()}.stride());
  }
  int64_t transposed_floats() const {
    return std::max(kTaps * shape_.in_channels * kPanel, shape_.out_channels * padded_group() * kTile * kTile);
  }

  Workspace allocate() const {
    const at::Tensor memory = at::empty({workspace_bytes() / size_of(DType::kFloat32)}, at::kFloat);
    float* filters = memory.data_ptr<float>();
    float* from = filters + filter_floats();
    return {memory, filters, from, from + tile_floats(), from + 2 * tile_floats()};
  }

  Tiles tiles(const Buffer& images, int64_t group) const {
    return {images, shape_.height, shape_.width, groups_[group].begin};
  }

  /// From input channel `first` on, with an output channel for each tile.
  StridedGrid grid_of_filters(const Buffer& filters, int64_t first) const {
    return {filters.as<float>() + first, filters.columns, 3 * shape_.in_channels, shape_.in_channels};
  }

  /// Here the columns are output channels, so each panel of the filters is transposed first.
  void transform_forward_filters(const Workspace& workspace, const Buffer& filters) const {
    const int64_t tap = shape_.in_channels * kPanel;
    for (int64_t panel = 0; panel < forward_filters_.panels().count(); ++panel) {
      const Range channels = forward_filters_.panels()[panel];
      for (const Range some : chunks(channels, kTransposedRows)) {
        const float* rows[kTransposedRows] = {};
        for (int64_t i = 0; i < some.size(); ++i) rows[i] = filters.as<float>() + (some.begin + i) * filters.columns;
        transpose_rows(rows, filters.columns, workspace.transposed + some.begin - channels.begin, kPanel);
      }
      transform<FilterRule<Tile>>(shape_.in_channels, channels.size(),
                                  StridedGrid{workspace.transposed, kPanel, 3 * tap, tap},
                                  forward_filters_.grid(workspace.filters, panel));
    }
  }

  void transform_backward_filters(const Workspace& workspace, const Buffer& filters) const {
    for (int64_t panel = 0; panel < backward_filters_.panels().count(); ++panel) {
      const Range channels = backward_filters_.panels()[panel];
      const StridedGrid upright = grid_of_filters(filters, channels.begin);
      const StridedGrid rotated{upright(2, 2), upright.tile_stride, -upright.row_stride, -upright.column_stride};
      transform<FilterRule<Tile>>(shape_.out_channels, channels.size(), rotated,
                                  backward_filters_.grid(workspace.filters, panel));
    }
  }

  StridedGrid transform_inputs(const Workspace& workspace, const Buffer& images, int64_t group) const {
    const StridedGrid transformed = TileLayout{images.columns}.grid(workspace.from);
    with_grid<kTile>(tiles(images, group), /*margin=*/1, [&](const auto& pixels) {
      transform<InputRule<Tile>>(groups_[group].size(), images.columns, pixels, transformed);
    });
    return transformed;
  }

  void convolve(const Workspace& workspace, const FilterLayout& filters, Buffer from, Buffer to) const {
    const StridedGrid products = TileLayout{to.columns}.grid(workspace.to);
    for (int64_t group = 0; group < groups_.parts(); ++group) {
      const int64_t count = groups_[group].size();
      multiply_positions<kPositions>(
          transform_inputs(workspace, from, group),
          [&](int64_t panel) { return filters.grid(workspace.filters, panel); },
          [&](int64_t panel) { return from_channel(products, panel * kPanel); }, count, filters.inner, filters.panels(),
          /*adds=*/false);
      with_grid<kTile>(tiles(to, group), /*margin=*/0,
                       [&](const auto& pixels) { transform<OutputRule<Tile>>(count, to.columns, products, pixels); });
    }
  }

  /// The left factor of the filters' gradient has a row for each channel and a column for each tile. So the pixels are
  /// transposed, to [pixels, channels, tiles], and the transform then takes a channel for a tile.
  StridedGrid transform_output_gradient(const Workspace& workspace, const Buffer& gradient, int64_t group) const {
    const int64_t count = groups_[group].size();
    const int64_t pixel = gradient.columns * padded_group();
    const StridedGrid transposed{workspace.transposed, padded_group(), kTile * pixel, pixel};
    with_grid<kTile>(tiles(gradient, group), /*margin=*/0,
                     [&](const auto& pixels) { transpose_tiles(count, gradient.columns, pixels, transposed); });
    const StridedGrid transformed = TileLayout{padded_group()}.grid(workspace.to);
    transform<OutputGradientRule<Tile>>(gradient.columns, ceil_div(count, kTransposedRows) * kTransposedRows,
                                        transposed, transformed);
    return transformed;
  }

  void add_filter_gradient(const Workspace& workspace, Buffer input, Buffer output_gradient, Buffer total) const {
    const auto sums_of = [&](int64_t panel) { return backward_filters_.grid(workspace.filters, panel); };
    const Chunks panels = backward_filters_.panels();
    for (int64_t group = 0; group < groups_.parts(); ++group) {
      const StridedGrid x = transform_inputs(workspace, input, group);
      multiply_positions<kPositions>(
          transform_output_gradient(workspace, output_gradient, group),
          [&](int64_t panel) { return from_channel(x, panel * kPanel); }, sums_of, shape_.out_channels,
          groups_[group].size(), panels, /*adds=*/group > 0);
    }
    for (int64_t panel = 0; panel < panels.count(); ++panel) {
      transform<FilterGradientRule<Tile>, /*kAdds=*/true>(shape_.out_channels, panels[panel].size(), sums_of(panel),
                                                          grid_of_filters(total, panels[panel].begin));
    }
  }

  ConvolutionShape shape_;
  Partition groups_;  ///< of all images' tiles
  FilterLayout forward_filters_;
  FilterLayout backward_filters_;
};

/// With few channels the tiles' transforms outweigh the products, and with few tiles the filters' do.
bool pays(const ConvolutionShape& shape, DType stock_type) {
  const int64_t channels = std::min(shape.in_channels, shape.out_channels);
  const int64_t tiles = tiles_of<SmallTile>(shape);
  const bool fits = shape.in_channels * shape.out_channels <= int64_t{512} * 512;  // 81 MiB of transformed filters
  if (!fits || shape.height < SmallTile::kSide) return false;
  if (stock_type == DType::kFloat32) return channels >= 16 && tiles >= 64;
  return stock_type == DType::kBFloat16 && !has_matrix_units() && channels >= 64 && tiles >= 192;
}

/// Their transforms cost more, so they must save a fifth of the multiplications.
bool large_tiles_pay(const ConvolutionShape& shape) {
  return std::min(shape.in_channels, shape.out_channels) >= 64 && tiles_of<LargeTile>(shape) >= 64 &&
         5 * Convolution<LargeTile>::multiplications(shape) <= 4 * Convolution<SmallTile>::multiplications(shape);
}

}  // namespace
}  // namespace winograd

std::unique_ptr<FastConvolution> fast_convolution(const ConvolutionShape& shape, Space space, ConvolutionTypes types) {
  if (space != Space::kHost) return nullptr;  // on a GPU, cuDNN makes this choice by itself
  if (shape.groups > 1) return depthwise_convolution(shape);
  const bool applies = shape.kernel == 3 && shape.stride == 1 && shape.padding == 1;
  if (!applies || !winograd::pays(shape, types.stock_products)) return nullptr;
  // Only rounding to 16 bits hides the large tiles' error.
  if (types.activations != DType::kFloat32 && winograd::large_tiles_pay(shape)) {
    return std::make_unique<winograd::Convolution<winograd::LargeTile>>(shape);
  }
  return std::make_unique<winograd::Convolution<winograd::SmallTile>>(shape);
}

}  // namespace throng
