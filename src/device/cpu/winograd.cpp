// The CPU's fast convolution: Winograd's F(4 x 4, 3 x 3), which does a 3 x 3 convolution of stride 1 and padding 1 in a
// quarter of the multiplications (Lavin and Gray, 2016). The image is cut into tiles of 4 x 4 outputs. Tiles and
// filters are transformed to 6 x 6, and each of those 36 positions is then one matrix product over the channels.
#include <ATen/ops/empty.h>

#include "device/aten.hpp"
#include "device/convolution.hpp"
#include "device/cpu/winograd_transforms.hpp"
#include "device/product.hpp"

namespace throng {
namespace winograd {
namespace {

/// The matrix of one position, [count, channels], within transformed values.
Buffer at_position(const Buffer& transformed, int position) {
  return transformed.slice(Partition(transformed.rows, kPositions)[position]);
}

class Convolution final : public FastConvolution {
 public:
  Convolution(const ConvolutionShape& shape, int64_t tiles)
      : shape_(shape),
        groups_(tiles, ceil_div(tiles, std::max<int64_t>(256, 32768 / (shape.in_channels + shape.out_channels)))) {}

  void forward(Buffer input, Buffer filters, Buffer output) const override {
    convolve(allocate(), input, filters, output, /*is_backward=*/false);
  }

  void backward(Buffer input, Buffer filters, Buffer output_gradient, Buffer input_gradient,
                Buffer filter_gradient) const override {
    const Workspace workspace = allocate();
    convolve(workspace, output_gradient, filters, input_gradient, /*is_backward=*/true);
    if (filter_gradient.size() == 0) return;
    const Buffer sums = as_buffer(workspace.filters.zero_());
    for (int64_t group = 0; group < groups_.parts(); ++group) {
      const Buffer x = for_group(workspace.inputs, group);
      const Buffer dy = for_group(workspace.outputs, group);
      transform_tiles<InputRule>(tiles(input, group), x);
      transform_tiles<OutputGradientRule>(tiles(output_gradient, group), dy);
      for (int i = 0; i < kPositions; ++i) {
        add_product(transposed(at_position(dy, i)), at_position(x, i), at_position(sums, i));
      }
    }
    transform<FilterGradientRule, /*kAdds=*/true>(sums, grid_of_transformed(sums),
                                                  grid_of_filters(filter_gradient, /*rotated=*/false));
  }

  int64_t workspace_bytes() const override {
    const int64_t of_tiles = groups_.largest() * (shape_.in_channels + shape_.out_channels);
    return (shape_.in_channels * shape_.out_channels + of_tiles) * kPositions * size_of(DType::kFloat32);
  }

 private:
  struct Workspace {
    at::Tensor filters;  ///< [36 x out_channels, in_channels] fp32
    at::Tensor inputs;   ///< [36 x a group's tiles, in_channels] fp32
    at::Tensor outputs;  ///< [36 x a group's tiles, out_channels] fp32
  };

  Workspace allocate() const {
    return {at::empty({kPositions * shape_.out_channels, shape_.in_channels}, at::kFloat),
            at::empty({kPositions * groups_.largest(), shape_.in_channels}, at::kFloat),
            at::empty({kPositions * groups_.largest(), shape_.out_channels}, at::kFloat)};
  }

  Buffer for_group(const at::Tensor& memory, int64_t group) const {
    return as_buffer(memory).first(kPositions * groups_[group].size());
  }

  Tiles tiles(const Buffer& images, int64_t group) const {
    return {images, shape_.height, shape_.width, groups_[group].begin};
  }

  /// The input's gradient is also a convolution: of the output's gradient, with the filters rotated and transposed.
  void convolve(const Workspace& workspace, Buffer from, Buffer filters, Buffer to, bool is_backward) const {
    const Buffer w = as_buffer(workspace.filters);
    transform<FilterRule>(w, grid_of_filters(filters, /*rotated=*/is_backward), grid_of_transformed(w));
    for (int64_t group = 0; group < groups_.parts(); ++group) {
      const Buffer x = for_group(is_backward ? workspace.outputs : workspace.inputs, group);
      const Buffer y = for_group(is_backward ? workspace.inputs : workspace.outputs, group);
      transform_tiles<InputRule>(tiles(from, group), x);
      for (int i = 0; i < kPositions; ++i) {
        const Buffer matrix = at_position(w, i);
        multiply(at_position(x, i), is_backward ? Factor(matrix) : transposed(matrix), at_position(y, i));
      }
      transform_tiles<OutputRule>(tiles(to, group), y);
    }
  }

  ConvolutionShape shape_;
  Partition groups_;  ///< all images' tiles, in groups whose transforms fit the cache
};

}  // namespace
}  // namespace winograd

std::unique_ptr<FastConvolution> fast_convolution(const ConvolutionShape& shape, Space space) {
  using winograd::kTile;
  const int64_t tiles = shape.images * ceil_div(shape.height, kTile) * ceil_div(shape.width, kTile);
  const bool applies = shape.kernel == 3 && shape.stride == 1 && shape.padding == 1 && shape.groups == 1;
  // With few channels the tiles' transforms outweigh the products. With many channels or few tiles, the filters' do.
  const bool pays = std::min(shape.in_channels, shape.out_channels) >= 16 &&
                    shape.in_channels * shape.out_channels <= int64_t{256} * 512 && shape.height >= kTile &&
                    tiles >= 64;
  if (space != Space::kHost || !applies || !pays) return nullptr;  // on a GPU, cuDNN makes this choice by itself
  return std::make_unique<winograd::Convolution>(shape, tiles);
}

}  // namespace throng
