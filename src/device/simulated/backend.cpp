// What LibTorch needs of a device besides operators: memory, views and copies.
#include "device/simulated/backend.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/InferenceMode.h>
#include <torch/library.h>

#include <mutex>

#include "core/error.hpp"
#include "simulator/simulator.hpp"
#include "simulator/staging.hpp"

namespace throng {
namespace {

const c10::Device kDevice(c10::kPrivateUse1, 0);
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes > 0 ? simulator::allocate(static_cast<int64_t>(bytes)) : nullptr;
    return {data, data, &simulator::release, kDevice};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    simulator::copy_now(to, from, static_cast<int64_t>(bytes));
  }
};

/// One device with one stream, so there is nothing to switch.
class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kDevice.type(); }
  c10::Device exchangeDevice(c10::Device /*device*/) const override { return kDevice; }
  c10::Device getDevice() const override { return kDevice; }
  void setDevice(c10::Device /*device*/) const override {}
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}
  c10::Stream getStream(c10::Device /*device*/) const override { return c10::Stream(c10::Stream::DEFAULT, kDevice); }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
};

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                 std::optional<at::Device> /*device*/, std::optional<bool> /*pinned*/,
                 std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, c10::GetAllocator(kDevice.type()), kKeys, c10::dtype_or_default(type),
                                   format);
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, std::optional<at::ScalarType> type,
                         std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
                         std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(kDevice.type()), kKeys,
                                           c10::dtype_or_default(type));
}

/// LibTorch resizes only outputs, whose values need not be kept.
const at::Tensor& resize(const at::Tensor& tensor, at::IntArrayRef sizes, std::optional<at::MemoryFormat> format) {
  if (tensor.sizes() != sizes || format) {
    const at::Tensor fresh = at::empty(sizes, tensor.options(), format);
    tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(fresh.sizes(), fresh.strides(), 0);
  }
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): the signature is LibTorch's
}

std::span<std::byte> bytes_of(const at::Tensor& tensor) {
  require(tensor.is_contiguous(), "a queued copy's host side must be contiguous");
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

/// As under CUDA, a copy to or from the host blocks unless it is asked not to and that memory is pinned.
at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (to.numel() == 0) return to;
  simulator::Stream& stream = simulator::computing();
  const simulator::Work work = [destination = host_view(to), source = host_view(from)] {
    const c10::InferenceMode no_autograd;
    destination.copy_(source);
  };
  if (!to.is_cpu() && !from.is_cpu()) {
    stream.launch(work);
  } else if (!non_blocking || !simulator::is_staging((to.is_cpu() ? to : from).data_ptr())) {
    stream.run_now(work);
  } else {
    stream.launch_prepared(to.is_cpu() ? simulator::download(bytes_of(to), work)
                                       : simulator::upload(bytes_of(from), work));
  }
  return to;
}

at::Scalar read_scalar(const at::Tensor& tensor) { return tensor.cpu().item(); }

torch::Library* new_library(const char* space) {
  return new torch::Library(torch::Library::IMPL, space, c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
}

void register_operators() {
  const auto queued = [] { return torch::CppFunction::makeFromBoxedFunction<&queue_operator>(); };
  new_library("_")->fallback(queued());
  torch::Library& aten = *new_library("aten");
  aten.impl("empty.memory_format", &empty);
  aten.impl("empty_strided", &empty_strided);
  aten.impl("resize_", &resize);
  aten.impl("as_strided", &at::native::as_strided_tensorimpl);
  aten.impl("view", &at::native::view);
  aten.impl("_reshape_alias", &at::native::_reshape_alias);
  aten.impl("unfold", &at::native::unfold);
  aten.impl("view_as_real", &at::native::view_as_real);
  aten.impl("view_as_complex", &at::native::view_as_complex);
  aten.impl("copy_", &copy);
  aten.impl("_local_scalar_dense", &read_scalar);
  // For these, LibTorch would prefer its generic forms to the fallback.
  for (const char* name : {"convolution", "convolution_backward", "native_group_norm", "native_layer_norm"})
    aten.impl(name, queued());
}

}  // namespace

// Nothing here is ever destroyed, since LibTorch frees tensors until the process ends.
void register_simulated_backend() {
  static std::once_flag once;
  std::call_once(once, [] {
    c10::register_privateuse1_backend("simulated");
    c10::SetAllocator(kDevice.type(), new Allocator);
    const c10::impl::DeviceGuardImplRegistrar guard(kDevice.type(), new Guard);
    at::RegisterPrivateUse1HooksInterface(new Hooks);
    register_operators();
  });
}

at::Tensor host_view(const at::Tensor& tensor) {
  const c10::InferenceMode no_autograd;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), at::TensorOptions(tensor.scalar_type()));
}

}  // namespace throng
