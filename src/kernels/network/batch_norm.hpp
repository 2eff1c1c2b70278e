// BatchNorm, fused with the PReLU, the ReLU or the residual sum after it. Activations are matrices with a row for each
// pixel and a column for each channel, in fp32 or 16 bits. Each direction first takes sums over the rows, which ranks
// may all-reduce, and then makes one elementwise pass. The backward pass needs only the input.
//
// On a GPU the sums take two launches and the elementwise pass one. Where one norm follows another, the first of the
// two to run can take the other's sums as it writes, which saves a launch and a reading of the matrix.
#pragma once

#include <vector>

#include "core/buffer.hpp"

namespace throng::kernels {

/// The floats of scratch that these kernels need for matrices of up to `channels` columns.
int64_t norm_scratch_size(int64_t channels, Space space);

/// z = (x - mean) x inverse deviation x scale + bias, and the output is z where that is positive, else slope x z.
struct Norm {
  Buffer x;                ///< [rows, channels] of any float type, as are the outputs and the gradients below
  Buffer moments;          ///< [2, channels] fp32: the means, and the inverse deviations
  Buffer scale;            ///< [channels] fp32, or empty for 1
  Buffer bias;             ///< [channels] fp32, or empty for 0
  Buffer slopes;           ///< [channels] fp32, or empty for `common_slope`
  float common_slope = 1;  ///< 1 for no activation, 0 for a ReLU
  Buffer scratch;          ///< [norm_scratch_size()] fp32
};

/// Each is [channels] fp32.
struct Statistics {
  Buffer mean;
  Buffer variance;
};

/// Where the gradients of a Norm's parameters are added. Each is [channels] fp32, or empty.
struct NormGradients {
  Buffer scale;
  Buffer bias;
  Buffer slopes;
};

/// What a training pass takes its moments from.
struct BatchSums {
  Buffer sums;        ///< [2, channels] fp64: those of sum_moments(), over all ranks that normalise together
  int64_t count = 0;  ///< the rows that they cover
  Statistics total;   ///< `share` of the mean and of the unbiased variance are added here
  double share = 1;
  float kept = 1;  ///< the factor by which `total` shrinks before that
};

/// Where a forward pass writes. No other argument may overlap `out`, except that on a CPU it may be x itself.
struct NormOutput {
  Buffer out;
  Buffer residual;         ///< is added to the output, unless it is empty
  Buffer sums;             ///< unless it is empty, receives the sum_moments() of `out`. It may be BatchSums::sums
  bool rectifies = false;  ///< a ReLU comes last, after the residual. The backward pass knows nothing of it
};

/// `sums`, [2, channels] fp64, receives each channel's sum of x and of its square.
void sum_moments(const Norm& norm, const Buffer& sums);
/// These two set norm.moments, and normalise by them.
void normalise_by_batch(const Norm& norm, const BatchSums& batch, double eps, const NormOutput& output);
void normalise_by_running(const Norm& norm, const Statistics& running, double eps, const NormOutput& output);
/// Normalises by the moments that one of them has set.
void normalise_again(const Norm& norm, const NormOutput& output);

/// Where a backward pass writes. `out` may be the output's gradient, or `addend`.
struct NormInputGradient {
  Buffer out;     ///< the gradient of x
  Buffer addend;  ///< is added to it, unless it is empty
  /// Unless its x is empty, the norm whose output is our x. Its sum_norm_gradients() of `out` then replace our sums.
  Norm earlier;
  NormGradients of_earlier;
};

/// `gradient` is the output's. `sums`, [2, channels] fp64, receives what norm_input_gradient() needs.
void sum_norm_gradients(const Norm& norm, const Buffer& gradient, const Buffer& sums, const NormGradients& into);
/// `sums` cover `count` rows.
void norm_input_gradient(const Norm& norm, const Buffer& gradient, const Buffer& sums, int64_t count,
                         const NormInputGradient& result);

/// How a pass over a matrix is laid out on a GPU, in blocks of 256 threads.
struct NormGrid {
  int blocks = 0;
  int resident_blocks = 0;   ///< how many such blocks the GPU can run at once
  int64_t busy_threads = 0;  ///< those that have at least one load to make
  int bytes_per_load = 0;
};

/// One for each kind of pass, on a GPU with so many multiprocessors.
std::vector<NormGrid> norm_grids(const Buffer& x, int multiprocessors);

}  // namespace throng::kernels
