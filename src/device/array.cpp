#include "device/array.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <sys/mman.h>

#include <array>

#include "core/error.hpp"
#include "device/aten.hpp"
#include "device/cuda.hpp"

namespace throng {
namespace {

/// In the order of DType.
constexpr std::array kScalarTypes{at::kByte, at::kInt, at::kLong, at::kBFloat16, at::kHalf, at::kFloat, at::kDouble};

void copy_elements(const Buffer& from, const Buffer& to, bool non_blocking) {
  require(from.size() == to.size(), "a copy's source and destination must have the same size");
  if (to.size() > 0) as_tensor(to).copy_(as_tensor(from.reshaped(to.rows, to.columns)), non_blocking);
}

/// The head reads its rows all over a large array, and would miss the TLB for nearly each with small pages.
at::Tensor with_huge_pages(at::Tensor tensor) {
  constexpr size_t kHugePage = 2 << 20;
  void* start = tensor.data_ptr();
  size_t bytes = tensor.nbytes();
  if (tensor.is_cpu() && std::align(kHugePage, 4 * kHugePage, start, bytes) != nullptr) {
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return tensor;
}

}  // namespace

at::ScalarType scalar_type(DType type) { return kScalarTypes.at(static_cast<size_t>(type)); }

at::TensorOptions tensor_options(Space space, DType type) {
  // Every GPU tensor is made through this function, so no thread can use the wrong GPU or stream.
  if constexpr (kCudaBuild) {
    if (space == Space::kCuda) cuda::adopt_this_thread();
  }
  return at::TensorOptions(scalar_type(type)).device(space == Space::kCuda ? at::kCUDA : at::kCPU);
}

at::Tensor as_tensor(const Buffer& buffer) {
  const at::TensorOptions options = tensor_options(buffer.space, buffer.type);
  if (buffer.size() == 0) return at::empty({buffer.rows, buffer.columns}, options);
  return at::from_blob(buffer.data, {buffer.rows, buffer.columns}, options);
}

Buffer as_buffer(const at::Tensor& tensor) {
  const auto* type = std::ranges::find(kScalarTypes, tensor.scalar_type());
  require(type != kScalarTypes.end() && tensor.is_contiguous(), "a tensor must be contiguous, of a known type");
  int64_t columns = 1;
  for (int64_t axis = 1; axis < tensor.dim(); ++axis) columns *= tensor.size(axis);
  return {tensor.data_ptr(), static_cast<DType>(type - kScalarTypes.begin()), tensor.dim() > 0 ? tensor.size(0) : 1,
          columns, tensor.is_cuda() ? Space::kCuda : Space::kHost};
}

Array::Array(const Device& device, DType type, int64_t rows, int64_t columns) {
  auto tensor = std::make_shared<at::Tensor>(
      with_huge_pages(at::empty({rows, columns}, tensor_options(device.space, type))).zero_());
  static_cast<Buffer&>(*this) = as_buffer(*tensor);
  owner_ = std::move(tensor);
}

Array Array::staging(const Device& device, DType type, int64_t rows, int64_t columns) {
  const auto options = tensor_options(device.space, type).device(at::kCPU).pinned_memory(device.space == Space::kCuda);
  auto tensor = std::make_shared<at::Tensor>(at::empty({rows, columns}, options).zero_());
  Array array;
  static_cast<Buffer&>(array) = as_buffer(*tensor);
  array.owner_ = std::move(tensor);
  return array;
}

void copy(Buffer from, Buffer to) {
  // Pageable host memory is often a temporary, and an asynchronous copy may read it after this returns.
  const bool queued = to.space == Space::kCuda && (from.space == Space::kCuda || as_tensor(from).is_pinned());
  copy_elements(from, to, queued);
}

void queue_copy(Buffer from, Buffer to) { copy_elements(from, to, /*non_blocking=*/true); }

void fill(Buffer buffer, double value) { as_tensor(buffer).fill_(value); }

}  // namespace throng
