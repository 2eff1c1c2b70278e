// BatchNorm, fused with the PReLU, the ReLU or the residual sum after it. Activations are matrices with a row for each
// pixel and a column for each channel, in fp32 or 16 bits. Each direction first takes sums over the rows, which ranks
// may all-reduce, and then makes one elementwise pass. The backward pass needs only the input.
#pragma once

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

/// `sums`, [2, channels] fp64, receives each channel's sum of x and of its square.
void sum_moments(const Norm& norm, const Buffer& sums);
/// Sets the moments from the sums over `count` rows, and adds `share` of the mean and the unbiased variance to `total`.
void set_batch_moments(const Norm& norm, const Buffer& sums, int64_t count, double eps, const Statistics& total,
                       double share);
void set_running_moments(const Norm& norm, const Statistics& running, double eps);
/// Adds `residual` to the output, unless it is empty.
void normalise(const Norm& norm, const Buffer& residual, const Buffer& out);

/// `gradient` is the output's. `sums`, [2, channels] fp64, receives what norm_input_gradient() needs.
void sum_norm_gradients(const Norm& norm, const Buffer& gradient, const Buffer& sums, const NormGradients& into);
/// out = the gradient of x, plus `addend` unless that is empty. `out` may be `gradient` or `addend`.
void norm_input_gradient(const Norm& norm, const Buffer& gradient, const Buffer& sums, int64_t count,
                         const Buffer& addend, const Buffer& out);

}  // namespace throng::kernels
