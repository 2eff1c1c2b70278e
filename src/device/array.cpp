#include "device/array.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.hpp"
#include "core/launches.hpp"
#include "device/aten.hpp"
#include "device/gpu.hpp"
#include "device/upload.hpp"

namespace throng {
namespace {

/// In the order of DType.
constexpr std::array kScalarTypes{at::kByte, at::kInt, at::kLong, at::kBFloat16, at::kHalf, at::kFloat, at::kDouble};

/// The simulated GPU counts all its work by itself.
void count_if_on_cuda(const Buffer& from, const Buffer& to) {
  if (kCudaBuild && (from.space == Space::kCuda || to.space == Space::kCuda)) count_launches();
}

void copy_elements(const Buffer& from, const Buffer& to, bool non_blocking) {
  require(from.size() == to.size(), "a copy's source and destination must have the same size");
  if (to.size() == 0) return;
  as_tensor(to).copy_(as_tensor(from.reshaped(to.rows, to.columns)), non_blocking);
  count_if_on_cuda(from, to);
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
  const at::TensorOptions options = at::TensorOptions(scalar_type(type)).device(at::kCPU);
  if (space == Space::kHost) return options;
  // Every GPU tensor is made through this function, so no thread can use the wrong GPU or stream.
  const auto index = static_cast<at::DeviceIndex>(gpu::adopt_this_thread());
  return options.device(at::Device(kCudaBuild ? at::kCUDA : at::kPrivateUse1, index));
}

at::Tensor as_tensor(const Buffer& buffer) {
  const at::TensorOptions options = tensor_options(buffer.space, buffer.type);
  if (buffer.size() == 0) return at::empty({buffer.rows, buffer.columns}, options);
  // Naming the device spares LibTorch from asking the driver where the pointer leads.
  return at::for_blob(buffer.data, {buffer.rows, buffer.columns})
      .options(options)
      .target_device(options.device())
      .make_tensor();
}

Buffer as_buffer(const at::Tensor& tensor) {
  const auto* type = std::ranges::find(kScalarTypes, tensor.scalar_type());
  require(type != kScalarTypes.end() && tensor.is_contiguous(), "a tensor must be contiguous, of a known type");
  int64_t columns = 1;
  for (int64_t axis = 1; axis < tensor.dim(); ++axis) columns *= tensor.size(axis);
  return {tensor.data_ptr(), static_cast<DType>(type - kScalarTypes.begin()), tensor.dim() > 0 ? tensor.size(0) : 1,
          columns, tensor.is_cpu() ? Space::kHost : Space::kCuda};
}

Array::Array(const Device& device, DType type, int64_t rows, int64_t columns) {
  auto tensor = std::make_shared<at::Tensor>(
      with_huge_pages(at::empty({rows, columns}, tensor_options(device.space, type))).zero_());
  static_cast<Buffer&>(*this) = as_buffer(*tensor);
  owner_ = std::move(tensor);
}

Array Array::staging(const Device& device, DType type, int64_t rows, int64_t columns) {
  if (device.space == Space::kHost) return {device, type, rows, columns};
  Array array;
  array.owner_ = gpu::allocate_staging(std::max<int64_t>(1, rows * columns * size_of(type)));
  static_cast<Buffer&>(array) = {array.owner_.get(), type, rows, columns};
  std::memset(array.data, 0, array.bytes());
  return array;
}

void copy(Buffer from, Buffer to) {
  // Pageable host memory is often a temporary, and an asynchronous copy may read it after this returns.
  const bool queued = to.space == Space::kCuda && (from.space == Space::kCuda || gpu::is_staging(from));
  copy_elements(from, to, queued);
}

void queue_copy(Buffer from, Buffer to) { copy_elements(from, to, /*non_blocking=*/true); }

DeviceMark upload_beside_computing(Buffer from, Buffer to) {
  require(from.type == to.type && from.size() == to.size() && gpu::is_staging(from) && to.space == Space::kCuda,
          "an upload must go from staging memory to a GPU's array of the same type and size");
  return DeviceMark(gpu::upload_beside(from, to));
}

void fill(Buffer buffer, double value) {
  if (buffer.size() == 0) return;
  as_tensor(buffer).fill_(value);
  count_if_on_cuda(buffer, buffer);
}

}  // namespace throng
