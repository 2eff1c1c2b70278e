#include "device/cpu/depthwise.hpp"

#include <ATen/Parallel.h>
#include <ATen/ops/zeros.h>

#include <array>

#include "device/aten.hpp"

namespace throng {
namespace {

constexpr int kSide = 3;
constexpr int kTaps = kSide * kSide;

/// The pixel that each of a filter's taps meets.
template <class T>
using Taps = std::array<const T*, kTaps>;

/// A pixel's place in a Map.
struct Place {
  int64_t image, row, column;
};

/// Activations or their gradient, [images, height, width, channels].
template <class T>
struct Map {
  T* at(Place place) const { return data + ((place.image * height + place.row) * width + place.column) * channels; }
  bool has(int64_t row, int64_t column) const { return row >= 0 && row < height && column >= 0 && column < width; }

  /// Of an input: the pixels from which the output at `place` is made. `zeros` stands for the padding.
  Taps<T> read_by(Place place, int64_t stride, const T* zeros) const {
    Taps<T> taps;
    for (int tap = 0; tap < kTaps; ++tap) {
      const int64_t row = place.row * stride + tap / kSide - 1;
      const int64_t column = place.column * stride + tap % kSide - 1;
      taps[tap] = has(row, column) ? at({place.image, row, column}) : zeros;
    }
    return taps;
  }

  /// Of an output: the pixels into which the input at `place` goes. The stride is 1 or 2.
  Taps<T> fed_by(Place place, int64_t stride, const T* zeros) const {
    const int64_t shift = stride - 1;
    Taps<T> taps;
    for (int tap = 0; tap < kTaps; ++tap) {
      const int64_t down = place.row + 1 - tap / kSide;
      const int64_t across = place.column + 1 - tap % kSide;
      const bool meets = ((down | across) & shift) == 0 && has(down >> shift, across >> shift);
      taps[tap] = meets ? at({place.image, down >> shift, across >> shift}) : zeros;
    }
    return taps;
  }

  T* data;
  int64_t height, width, channels;
};

/// Calls `visit` with the buffer as a Map of its own type.
template <class Visitor>
void with_map(const Buffer& buffer, int64_t height, int64_t width, const Visitor& visit) {
  const auto as_map = [&]<class T>(T* data) { visit(Map<T>{data, height, width, buffer.columns}); };
  if (buffer.type == DType::kBFloat16) return as_map(buffer.as<BFloat16>());
  if (buffer.type == DType::kFloat16) return as_map(buffer.as<Float16>());
  as_map(buffer.as<float>());
}

/// One pixel of a convolution. `weights` are [taps, kMembers of `out`, kMembers of the taps, groups].
template <int kMembers, class From, class To>
void convolve_pixel(const Taps<From> taps, const float* weights, int64_t groups, To* out) {
#pragma omp simd
  for (int64_t group = 0; group < groups; ++group) {
    float first = 0;
    float last = 0;
#pragma GCC unroll 9
    for (int tap = 0; tap < kTaps; ++tap) {
      const float x_first = widen(taps[tap][group * kMembers]);
      const float* of_tap = weights + tap * kMembers * kMembers * groups + group;
      first += x_first * of_tap[0];
      if constexpr (kMembers == 2) {
        const float x_last = widen(taps[tap][group * kMembers + 1]);
        first += x_last * of_tap[groups];
        last += x_first * of_tap[2 * groups];
        last += x_last * of_tap[3 * groups];
      }
    }
    out[group * kMembers] = narrow<To>(first);
    if constexpr (kMembers == 2) out[group * kMembers + 1] = narrow<To>(last);
  }
}

/// Adds what one pixel of the output's gradient gives to the weights' gradient, which is laid out as they are above.
template <int kMembers, class From, class To>
void add_weight_gradient(const Taps<From> taps, const To* gradient, int64_t groups, float* sums) {
#pragma omp simd
  for (int64_t group = 0; group < groups; ++group) {
    const float first = widen(gradient[group * kMembers]);
    const float last = widen(gradient[group * kMembers + kMembers - 1]);
#pragma GCC unroll 9
    for (int tap = 0; tap < kTaps; ++tap) {
      const float x_first = widen(taps[tap][group * kMembers]);
      const float x_last = widen(taps[tap][group * kMembers + kMembers - 1]);
      float* of_tap = sums + tap * kMembers * kMembers * groups + group;
      of_tap[0] += first * x_first;
      if constexpr (kMembers == 2) {
        of_tap[groups] += first * x_last;
        of_tap[2 * groups] += last * x_first;
        of_tap[3 * groups] += last * x_last;
      }
    }
  }
}

/// kMembers are the channels in a group.
template <int kMembers>
class DepthwiseConvolution final : public FastConvolution {
 public:
  explicit DepthwiseConvolution(const ConvolutionShape& shape) : shape_(shape) {}

  void forward(Buffer input, Buffer filters, Buffer output) const override {
    const at::Tensor weights = by_taps(filters).contiguous();
    with_maps(input, output, [&](const auto& x, const auto& y) {
      at::parallel_for(0, shape_.images, 1, [&](int64_t begin, int64_t end) {
        for (int64_t image = begin; image < end; ++image) forward_image(image, x, weights.data_ptr<float>(), y);
      });
    });
  }

  void backward(Buffer input, Buffer filters, Buffer output_gradient, Buffer input_gradient,
                Buffer filter_gradient) const override {
    const at::Tensor weights = by_taps(filters).transpose(1, 2).contiguous();
    // Each image has its own sums, so the threads do not change their order.
    const at::Tensor sums = at::zeros({shape_.images, weights.numel()}, at::kFloat);
    at::parallel_for(0, shape_.images, 1, [&](int64_t begin, int64_t end) {
      for (int64_t image = begin; image < end; ++image) {
        with_maps(input_gradient, output_gradient,
                  [&](const auto& dx, const auto& dy) { backward_image(image, dy, weights.data_ptr<float>(), dx); });
        if (filter_gradient.size() == 0) continue;
        float* own = sums.data_ptr<float>() + image * weights.numel();
        with_maps(input, output_gradient, [&](const auto& x, const auto& dy) { sum_image(image, x, dy, own); });
      }
    });
    if (filter_gradient.size() > 0) by_taps(filter_gradient).add_(sums.sum(0).view_as(weights));
  }

  int64_t workspace_bytes() const override {
    return (shape_.images + 2) * kTaps * kMembers * shape_.in_channels * size_of(DType::kFloat32);
  }

 private:
  /// A view as [taps, output members, input members, groups].
  at::Tensor by_taps(const Buffer& filters) const {
    return as_tensor(filters).view({shape_.groups, kMembers, kTaps, kMembers}).permute({2, 1, 3, 0});
  }

  template <class Visitor>
  void with_maps(const Buffer& input, const Buffer& output, const Visitor& visit) const {
    with_map(input, shape_.height, shape_.width, [&](const auto& of_input) {
      with_map(output, ceil_div(shape_.height, shape_.stride), ceil_div(shape_.width, shape_.stride),
               [&](const auto& of_output) { visit(of_input, of_output); });
    });
  }

  template <class X, class Y>
  void forward_image(int64_t image, const Map<X>& x, const float* weights, const Map<Y>& y) const {
    const std::vector<X> zeros(x.channels);
    for (Place place{image, 0, 0}; place.row < y.height; ++place.row) {
      for (place.column = 0; place.column < y.width; ++place.column) {
        convolve_pixel<kMembers>(x.read_by(place, shape_.stride, zeros.data()), weights, shape_.groups, y.at(place));
      }
    }
  }

  template <class X, class Y>
  void backward_image(int64_t image, const Map<Y>& dy, const float* weights, const Map<X>& dx) const {
    const std::vector<Y> zeros(dy.channels);
    for (Place place{image, 0, 0}; place.row < dx.height; ++place.row) {
      for (place.column = 0; place.column < dx.width; ++place.column) {
        convolve_pixel<kMembers>(dy.fed_by(place, shape_.stride, zeros.data()), weights, shape_.groups, dx.at(place));
      }
    }
  }

  template <class X, class Y>
  void sum_image(int64_t image, const Map<X>& x, const Map<Y>& dy, float* sums) const {
    const std::vector<X> zeros(x.channels);
    for (Place place{image, 0, 0}; place.row < dy.height; ++place.row) {
      for (place.column = 0; place.column < dy.width; ++place.column) {
        add_weight_gradient<kMembers>(x.read_by(place, shape_.stride, zeros.data()), dy.at(place), shape_.groups, sums);
      }
    }
  }

  ConvolutionShape shape_;
};

}  // namespace

std::unique_ptr<FastConvolution> depthwise_convolution(const ConvolutionShape& shape) {
  const bool applies = shape.kernel == kSide && shape.padding == 1 && shape.stride <= 2;
  if (!applies || shape.in_channels != shape.out_channels || shape.groups < 16) return nullptr;
  if (shape.in_channels == shape.groups) return std::make_unique<DepthwiseConvolution<1>>(shape);
  if (shape.in_channels == 2 * shape.groups) return std::make_unique<DepthwiseConvolution<2>>(shape);
  return nullptr;
}

}  // namespace throng
