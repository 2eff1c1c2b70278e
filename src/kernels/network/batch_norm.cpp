// Chooses the kernels' shape by where the matrix lies, and on a GPU the width of their loads by its alignment.
#include "kernels/network/batch_norm.hpp"

#include <algorithm>
#include <initializer_list>

#include "kernels/network/batch_norm_gpu.hpp"
#ifndef THRONG_KERNELS_ON_GPU
#include "kernels/network/batch_norm_cpu.hpp"
#endif

namespace throng::kernels {
namespace {

/// Whether a GPU's widest loads serve for x and for these other matrices of its shape.
bool is_wide(const Buffer& x, std::initializer_list<Buffer> others = {}) {
  return x.space == Space::kCuda && has_wide_rows(x) && std::all_of(others.begin(), others.end(), has_wide_rows);
}

bool has_activation(const Norm& norm) { return norm.slopes.size() > 0 || norm.common_slope != 1; }

template <class T>
void sum_moments_as(const Norm& norm, const Buffer& sums) {
#ifndef THRONG_KERNELS_ON_GPU
  if (norm.x.space == Space::kHost) return cpu_norm::sum_moments_of<T>(norm, sums.as<double>());
#endif
  if (is_wide(norm.x)) return gpu_norm::sum_moments<WidePack<T>>(norm, sums);
  gpu_norm::sum_moments<SinglePack<T>>(norm, sums);
}

template <class T>
void normalise_as(const Norm& norm, const MomentSource& moments, const NormOutput& output) {
#ifndef THRONG_KERNELS_ON_GPU
  if (norm.x.space == Space::kHost) {
    return cpu_norm::normalise_as<T>(norm, moments, or_null<T>(output.residual), floor_of(output), output.out.as<T>());
  }
#endif
  if (is_wide(norm.x, {output.out, output.residual})) {
    return gpu_norm::normalise<WidePack<T>, false>(norm, moments, output);
  }
  gpu_norm::normalise<SinglePack<T>, false>(norm, moments, output);
}

void normalise(const Norm& norm, const MomentSource& moments, const NormOutput& output) {
  const bool sums_output = output.sums.size() > 0;
  with_float_type(norm.x.type, [&]<class T>(T) {
    if (sums_output && is_wide(norm.x, {output.out, output.residual})) {
      return gpu_norm::normalise<WidePack<T>, true>(norm, moments, output);
    }
    normalise_as<T>(norm, moments, output);
    if (sums_output) sum_moments_as<T>({.x = output.out, .scratch = norm.scratch}, output.sums);
  });
}

template <class T>
void sum_gradients_as(const Norm& norm, const Buffer& gradient, const Buffer& sums, const NormGradients& into) {
#ifndef THRONG_KERNELS_ON_GPU
  if (norm.x.space == Space::kHost) {
    return cpu_norm::sum_gradients_of<T>(norm, gradient.as<T>(), sums.as<double>(), into);
  }
#endif
  if (is_wide(norm.x, {gradient})) return gpu_norm::sum_gradients<WidePack<T>>(norm, gradient, sums, into);
  gpu_norm::sum_gradients<SinglePack<T>>(norm, gradient, sums, into);
}

template <class T>
void input_gradient_as(const Norm& norm, const Buffer& gradient, const Buffer& sums, int64_t count,
                       const NormInputGradient& result) {
#ifndef THRONG_KERNELS_ON_GPU
  if (norm.x.space == Space::kHost) {
    return cpu_norm::input_gradient_as<T>(norm, gradient.as<T>(), sums.as<double>(), count, or_null<T>(result.addend),
                                          result.out.as<T>());
  }
#endif
  if (is_wide(norm.x, {gradient, result.addend, result.out})) {
    return gpu_norm::input_gradient<WidePack<T>, false>(norm, gradient, sums, count, result);
  }
  gpu_norm::input_gradient<SinglePack<T>, false>(norm, gradient, sums, count, result);
}

template <class Pass>
NormGrid grid_of(const Buffer& x, int multiprocessors) {
  using Pack = typename Pass::Pack;
  const int resident_blocks = multiprocessors * Pass::kResident;
  const gpu_norm::Grid<Pack> grid(x, resident_blocks);
  return {.blocks = grid.blocks(),
          .resident_blocks = resident_blocks,
          .busy_threads = smaller(x.rows, grid.rows_at_once()) * (x.columns / Pack::kSize),
          .bytes_per_load = sizeof(Pack)};
}

template <class Pack>
std::vector<NormGrid> grids_of(const Buffer& x, int multiprocessors) {
  using namespace gpu_norm;
  return {
      grid_of<SumMoments<Pack>>(x, multiprocessors),           grid_of<Normalise<Pack, false>>(x, multiprocessors),
      grid_of<Normalise<Pack, true>>(x, multiprocessors),      grid_of<SumGradients<Pack>>(x, multiprocessors),
      grid_of<InputGradient<Pack, false>>(x, multiprocessors), grid_of<InputGradient<Pack, true>>(x, multiprocessors)};
}

}  // namespace

int64_t norm_scratch_size(int64_t channels, [[maybe_unused]] Space space) {
#ifndef THRONG_KERNELS_ON_GPU
  if (space == Space::kHost) return cpu_norm::scratch_size(channels);
#endif
  return gpu_norm::scratch_size(channels);
}

void sum_moments(const Norm& norm, const Buffer& sums) {
  with_float_type(norm.x.type, [&]<class T>(T) { sum_moments_as<T>(norm, sums); });
}

void normalise_by_batch(const Norm& norm, const BatchSums& batch, double eps, const NormOutput& output) {
  normalise(norm,
            {norm.moments.as<float>(), norm.x.columns, eps, batch.total.mean.as<float>(),
             batch.total.variance.as<float>(), batch.sums.as<double>(), batch.count, batch.share, batch.kept},
            output);
}

void normalise_by_running(const Norm& norm, const Statistics& running, double eps, const NormOutput& output) {
  normalise(norm,
            {norm.moments.as<float>(), norm.x.columns, eps, running.mean.as<float>(), running.variance.as<float>()},
            output);
}

void normalise_again(const Norm& norm, const NormOutput& output) {
  normalise(norm, {norm.moments.as<float>(), norm.x.columns}, output);
}

void sum_norm_gradients(const Norm& norm, const Buffer& gradient, const Buffer& sums, const NormGradients& into) {
  with_float_type(norm.x.type, [&]<class T>(T) { sum_gradients_as<T>(norm, gradient, sums, into); });
}

void norm_input_gradient(const Norm& norm, const Buffer& gradient, const Buffer& sums, int64_t count,
                         const NormInputGradient& result) {
  const Norm& earlier = result.earlier;
  const bool sums_earlier = earlier.x.size() > 0;
  with_float_type(norm.x.type, [&]<class T>(T) {
    if (sums_earlier && !has_activation(norm) && !has_activation(earlier) &&
        is_wide(norm.x, {gradient, result.addend, result.out, earlier.x})) {
      return gpu_norm::input_gradient<WidePack<T>, true>(norm, gradient, sums, count, result);
    }
    input_gradient_as<T>(norm, gradient, sums, count, result);
    if (sums_earlier) sum_gradients_as<T>(earlier, result.out, sums, result.of_earlier);
  });
}

std::vector<NormGrid> norm_grids(const Buffer& x, int multiprocessors) {
  std::vector<NormGrid> grids;
  with_float_type(x.type, [&]<class T>(T) {
    grids = is_wide(x) ? grids_of<WidePack<T>>(x, multiprocessors) : grids_of<SinglePack<T>>(x, multiprocessors);
  });
  return grids;
}

}  // namespace throng::kernels
