// BatchNorm's kernels in a GPU's shape: the four passes that batch_norm_grid.hpp takes over a matrix.
//
// The passes that only sum go from the last row to the first, and the others the other way. Each so starts on what the
// kernel before it touched last, which the GPU's cache is likeliest to hold.
#pragma once

#include "kernels/network/batch_norm_grid.hpp"

namespace throng::kernels::gpu_norm {

/// The value before the activation. Both directions must get the same bits, or they could disagree on its sign.
KOKKOS_FORCEINLINE_FUNCTION float z_of(const Channel& channel, float x) {
  return fmaf(x - channel.centre, channel.gain, channel.offset);
}

KOKKOS_FORCEINLINE_FUNCTION float activated(const Channel& channel, float x) {
  const float z = z_of(channel, x);
  return z > 0 ? z : z * channel.slope;
}

KOKKOS_FORCEINLINE_FUNCTION float gradient_of_z(const Channel& channel, float x, float dy) {
  return z_of(channel, x) > 0 ? dy : dy * channel.slope;
}

template <class Pack>
KOKKOS_FORCEINLINE_FUNCTION void add_moments(const Pack& values, const Channel* channels, Sums* sums) {
  for (int i = 0; i < Pack::kSize; ++i) {
    const float distance = values[i] - channels[i].pivot;
    sums[i][0] += distance;
    sums[i][1] += distance * distance;
  }
}

template <class P>
struct SumMoments {
  using Pack = P;
  using Loaded = Pack;
  static constexpr int kSums = 2;
  static constexpr int kRowsAhead = 4;
  static constexpr int kResident = 4;
  static constexpr bool kFromEnd = true;

  KOKKOS_FORCEINLINE_FUNCTION Channel prepare(int c, bool is_first) const {
    Channel channel{};
    channel.pivot = widen(x[pivots_at + c]);
    if (is_first) pivots[c] = channel.pivot;
    return channel;
  }
  KOKKOS_FORCEINLINE_FUNCTION Loaded load(int64_t at) const { return Pack::load(x + at); }
  KOKKOS_FORCEINLINE_FUNCTION void use(int64_t /*at*/, const Loaded& in, const Channel* channels, Sums* sums) const {
    add_moments(in, channels, sums);
  }

  const typename Pack::Element* x;
  int64_t pivots_at;  ///< where the pivots' row starts
  float* pivots;
};

/// With kSumsOutput it is also the SumMoments of its output.
template <class P, bool kSumsOutput>
struct Normalise {
  using Pack = P;
  using T = typename Pack::Element;
  struct Loaded {
    Pack x, residual;
  };
  static constexpr int kSums = kSumsOutput ? 2 : 0;
  static constexpr int kRowsAhead = kSumsOutput ? 4 : 3;
  static constexpr int kResident = kSumsOutput ? 2 : 3;
  static constexpr bool kFromEnd = false;

  KOKKOS_FORCEINLINE_FUNCTION Channel prepare(int c, bool is_first) const {
    const T pivot_x = kSumsOutput ? x[pivots_at + c] : T{};
    const T pivot_residual = kSumsOutput && residual != nullptr ? residual[pivots_at + c] : T{};
    Channel channel = source.unnormalised(c);
    channel.set_moments(moments(c, is_first));
    if constexpr (kSumsOutput) {
      channel.pivot = widen(narrow<T>(larger(floor, activated(channel, widen(pivot_x)) + widen(pivot_residual))));
      if (is_first) pivots[c] = channel.pivot;
    }
    return channel;
  }
  KOKKOS_FORCEINLINE_FUNCTION Loaded load(int64_t at) const {
    return {Pack::load(x + at), residual != nullptr ? Pack::load(residual + at) : Pack{}};
  }
  KOKKOS_FORCEINLINE_FUNCTION void use(int64_t at, const Loaded& in, const Channel* channels, Sums* sums) const {
    Floats<Pack::kSize> values;
    for (int i = 0; i < Pack::kSize; ++i) values[i] = larger(floor, activated(channels[i], in.x[i]) + in.residual[i]);
    const Pack rounded = Pack::narrowed(values);
    rounded.store(out + at);
    if constexpr (kSumsOutput) add_moments(rounded, channels, sums);
  }

  ChannelSource source;
  MomentSource moments;
  const T* x;
  const T* residual;  ///< may be null
  T* out;
  int64_t pivots_at;
  float* pivots;
  float floor;
};

template <class P>
struct SumGradients {
  using Pack = P;
  struct Loaded {
    Pack x, dy;
  };
  static constexpr int kSums = 3;
  static constexpr int kRowsAhead = 4;
  static constexpr int kResident = 2;
  static constexpr bool kFromEnd = true;

  KOKKOS_FORCEINLINE_FUNCTION Channel prepare(int c, bool /*is_first*/) const { return source.saved(c); }
  KOKKOS_FORCEINLINE_FUNCTION Loaded load(int64_t at) const { return {Pack::load(x + at), Pack::load(gradient + at)}; }
  KOKKOS_FORCEINLINE_FUNCTION void use(int64_t /*at*/, const Loaded& in, const Channel* channels, Sums* sums) const {
    for (int i = 0; i < Pack::kSize; ++i) {
      const float z = z_of(channels[i], in.x[i]);
      const float dz = gradient_of_z(channels[i], in.x[i], in.dy[i]);
      sums[i][0] += dz;
      sums[i][1] += dz * (in.x[i] - channels[i].centre);
      sums[i][2] += in.dy[i] * (z > 0 ? 0.0F : z);
    }
  }

  ChannelSource source;
  const typename Pack::Element* x;
  const typename Pack::Element* gradient;
};

/// With kSumsEarlier it is also the SumGradients of the norm before. Then neither norm may have an activation, whose
/// coefficients would not fit in the registers.
template <class P, bool kSumsEarlier>
struct InputGradient {
  using Pack = P;
  using T = typename Pack::Element;
  struct Loaded {
    Pack x, dy, addend, earlier_x;
  };
  static constexpr int kSums = kSumsEarlier ? 3 : 0;
  static constexpr int kRowsAhead = 3;
  static constexpr int kResident = 2;
  static constexpr bool kFromEnd = false;

  KOKKOS_FORCEINLINE_FUNCTION Channel prepare(int c, bool /*is_first*/) const {
    const float pivot = kSumsEarlier ? earlier_means[c] : 0.0F;
    Channel channel = source.for_input_gradient(c, gradient_sums, count);
    channel.pivot = pivot;
    return channel;
  }
  KOKKOS_FORCEINLINE_FUNCTION Loaded load(int64_t at) const {
    return {Pack::load(x + at), Pack::load(gradient + at), addend != nullptr ? Pack::load(addend + at) : Pack{},
            kSumsEarlier ? Pack::load(earlier_x + at) : Pack{}};
  }
  KOKKOS_FORCEINLINE_FUNCTION void use(int64_t at, const Loaded& in, const Channel* channels, Sums* sums) const {
    Floats<Pack::kSize> values;
    for (int i = 0; i < Pack::kSize; ++i) {
      const Channel& channel = channels[i];
      const float dz = kSumsEarlier ? in.dy[i] : gradient_of_z(channel, in.x[i], in.dy[i]);
      values[i] =
          (dz - channel.mean_gradient - (in.x[i] - channel.centre) * channel.tilt) * channel.gain + in.addend[i];
    }
    const Pack rounded = Pack::narrowed(values);
    rounded.store(out + at);
    if constexpr (kSumsEarlier) {
      for (int i = 0; i < Pack::kSize; ++i) {
        sums[i][0] += rounded[i];
        sums[i][1] += rounded[i] * (in.earlier_x[i] - channels[i].pivot);
      }
    }
  }

  ChannelSource source;
  const double* gradient_sums;
  int64_t count;
  const T* x;
  const T* gradient;
  const T* addend;  ///< may be null
  T* out;           ///< may be either of those two: a thread stores only where it alone loads, and after it has
  const T* earlier_x;
  const float* earlier_means;
};

inline MomentTotals moment_totals(const Norm& norm, const Buffer& sums) {
  return {sums.as<double>(), pivots_of(norm), norm.x.rows, static_cast<int>(norm.x.columns)};
}

template <class Pack>
void sum_moments(const Norm& norm, const Buffer& sums) {
  const SumMoments<Pack> pass{norm.x.as<typename Pack::Element>(), pivot_row(norm.x.rows) * norm.x.columns,
                              pivots_of(norm)};
  sweep_and_add("norm: moments", norm, pass, moment_totals(norm, sums));
}

template <class Pack, bool kSumsOutput>
void normalise(const Norm& norm, const MomentSource& moments, const NormOutput& output) {
  using T = typename Pack::Element;
  const Normalise<Pack, kSumsOutput> pass{ChannelSource(norm), moments,
                                          norm.x.as<T>(),      or_null<T>(output.residual),
                                          output.out.as<T>(),  pivot_row(norm.x.rows) * norm.x.columns,
                                          pivots_of(norm),     floor_of(output)};
  if constexpr (kSumsOutput) {
    sweep_and_add("norm: forward, and the next moments", norm, pass, moment_totals(norm, output.sums));
  } else {
    sweep("norm: forward", norm, pass);
  }
}

template <class Pack>
void sum_gradients(const Norm& norm, const Buffer& gradient, const Buffer& sums, const NormGradients& into) {
  using T = typename Pack::Element;
  sweep_and_add("norm: gradient sums", norm, SumGradients<Pack>{ChannelSource(norm), norm.x.as<T>(), gradient.as<T>()},
                GradientTotals(norm, sums.as<double>(), into));
}

template <class Pack, bool kSumsEarlier>
void input_gradient(const Norm& norm, const Buffer& gradient, const Buffer& sums, int64_t count,
                    const NormInputGradient& result) {
  using T = typename Pack::Element;
  const InputGradient<Pack, kSumsEarlier> pass{ChannelSource(norm),
                                               sums.as<double>(),
                                               count,
                                               norm.x.as<T>(),
                                               gradient.as<T>(),
                                               or_null<T>(result.addend),
                                               result.out.as<T>(),
                                               or_null<T>(result.earlier.x),
                                               or_null<float>(result.earlier.moments)};
  if constexpr (kSumsEarlier) {
    sweep_and_add("norm: backward, and the next gradient sums", norm, pass,
                  GradientTotals(result.earlier, sums.as<double>(), result.of_earlier));
  } else {
    sweep("norm: backward", norm, pass);
  }
}

}  // namespace throng::kernels::gpu_norm
