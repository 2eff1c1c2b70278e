#include "tower/exported/operator_table.hpp"

#include <iterator>
#include <set>
#include <sstream>

namespace throng::exported {
namespace {

using Names = std::set<std::string>;

Names names(const char* words) {
  std::istringstream stream(words);
  return {std::istream_iterator<std::string>(stream), {}};
}

constexpr const char* kProducts = R"(
  addbmm addmm addmv baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution
  einsum linear matmul mm mv prelu scaled_dot_product_attention)";

constexpr const char* kInFloat32 = R"(
  acos asin cdist cosh cosine_similarity cumprod cumsum dist erfinv exp expm1 log log10 log1p log2 log_softmax
  _log_softmax logcumsumexp logsumexp pairwise_distance pow prod reciprocal renorm rsqrt sinh softmax _softmax softplus
  sum tan std std_mean var var_mean
  group_norm layer_norm native_group_norm native_layer_norm norm rms_norm _weight_norm
  affine_grid_generator grid_sampler grid_sampler_2d upsample_bicubic2d _upsample_bicubic2d_aa upsample_bilinear2d
  _upsample_bilinear2d_aa upsample_linear1d upsample_trilinear3d
  complex polar view_as_complex fft_fft fft_fft2 fft_fftn fft_fftshift fft_ifft fft_ifft2 fft_ifftn fft_ifftshift
  fft_irfft fft_irfft2 fft_irfftn fft_rfft fft_rfft2 fft_rfftn
  inverse linalg_cholesky linalg_det linalg_eigh linalg_inv linalg_matrix_exp linalg_matrix_norm linalg_norm linalg_qr
  linalg_solve linalg_svd linalg_vector_norm)";

constexpr const char* kElementwise = R"(
  abs acosh add asinh atan atan2 atanh ceil clamp clamp_max clamp_min clip copysign cos deg2rad div divide erf erfc exp2
  floor floor_divide fmax fmin fmod frac hypot lgamma logaddexp logit maximum minimum mul multiply nan_to_num neg
  negative positive rad2deg remainder round rsub sgn sign sin sinc sqrt square sub subtract true_divide trunc xlogy
  special_erf special_expit angle conj _conj imag real resolve_conj view_as_real addcdiv addcmul
  eq ge greater gt isclose isfinite isinf isnan isneginf isposinf le less lt ne signbit where masked_fill
  __and__ __iand__ __or__ __ior__ __xor__ __lshift__ __rshift__ bitwise_and bitwise_not bitwise_or bitwise_xor
  logical_and logical_not logical_or logical_xor
  celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid mish relu relu6 selu sigmoid silu
  softshrink tanh threshold)";

constexpr const char* kMoving = R"(
  alias as_strided atleast_1d atleast_2d atleast_3d broadcast_tensors broadcast_to cat channel_shuffle chunk clone concat
  concatenate contiguous copy detach diag diag_embed diagonal expand expand_as flatten flip fliplr flipud hstack
  lift_fresh_copy meshgrid moveaxis movedim mT narrow numpy_T permute pixel_shuffle pixel_unshuffle ravel repeat
  repeat_interleave reshape reshape_as roll rot90 select slice split split_with_sizes squeeze stack swapaxes swapdims t
  tensor_split tile to _to_copy transpose tril triu type_as unbind unflatten unfold unsqueeze view view_as vstack
  col2im im2col constant_pad_nd pad reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d)";

constexpr const char* kMaking = R"(
  arange empty empty_like eye fill full full_like linspace logspace new_empty new_full new_ones new_zeros ones ones_like
  scalar_tensor tril_indices triu_indices zero zeros zeros_like
  item _local_scalar_dense sym_numel sym_size _assert_scalar
  bernoulli dropout feature_dropout native_dropout normal rand rand_like randint randn randn_like randperm uniform)";

constexpr const char* kPooling = R"(
  adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
  adaptive_max_pool2d avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool2d_with_indices max_pool3d
  upsample_nearest1d upsample_nearest2d _upsample_nearest_exact2d upsample_nearest3d
  all amax amin aminmax any argmax argmin argsort count_nonzero cummax cummin diff kthvalue max mean median min sort topk
  trace batch_norm instance_norm _native_batch_norm_legit _native_batch_norm_legit_functional
  _native_batch_norm_legit_no_training)";

constexpr const char* kOfLikeTypes = R"(
  bilinear bucketize cross dot embedding gather gru gru_cell index index_add index_copy index_fill index_put index_select
  inner kron lerp linalg_cross lstm lstm_cell masked_scatter one_hot outer rnn_relu rnn_tanh scatter scatter_add
  scatter_reduce searchsorted select_scatter slice_scatter take_along_dim tensordot vdot)";

}  // namespace

std::optional<Arithmetic> arithmetic_of(const std::string& name) {
  using enum Arithmetic;
  static const std::initializer_list<std::pair<Names, Arithmetic>> kClasses{
      {names(kProducts), kProduct}, {names(kInFloat32), kFloat32}, {names(kElementwise), kAsGiven},
      {names(kMoving), kAsGiven},   {names(kMaking), kAsGiven},    {names(kPooling), kAsGiven},
      {names(kOfLikeTypes), kAlike}};
  for (const auto& [members, arithmetic] : kClasses) {
    if (members.contains(name)) return arithmetic;
  }
  return std::nullopt;
}

bool may_copy_or_view(const std::string& name) {
  static const Names kNames = names("contiguous flatten ravel reshape reshape_as");
  return kNames.contains(name);
}

bool takes_fill_value(const std::string& name) {
  static const Names kNames =
      names("clamp clamp_max clamp_min clip constant_pad_nd fill full_like masked_fill new_full pad where");
  return kNames.contains(name);
}

bool stops_gradient(const std::string& name, const std::string& parameter) {
  return name == "detach" || name == "bernoulli" || name.ends_with("_like") || name.starts_with("new_") ||
         (name.ends_with("_as") && parameter == "other");
}

}  // namespace throng::exported
