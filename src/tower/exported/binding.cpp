#include "tower/exported/binding.hpp"

#include <ATen/ops/empty.h>

#include <cstring>

#include "core/error.hpp"
#include "device/aten.hpp"
#include "tower/exported/interpreter.hpp"

namespace throng::exported {
namespace {

using Source = pt2::Value::Source;

at::Tensor read_record(const pt2::Archive& archive, const pt2::Record& record, const at::Device& device) {
  const at::TensorOptions options(torch_type(record.type));
  const at::Tensor flat = at::empty({record.bytes.size() / static_cast<int64_t>(options.dtype().itemsize())}, options);
  if (record.bytes.empty()) return flat.to(device).view(record.shape);
  std::memcpy(flat.data_ptr(), archive.bytes(record.member).data() + record.bytes.begin, flat.nbytes());
  if (record.type == pt2::ScalarType::kBool) flat.view(at::kByte).clamp_max_(1);
  return flat.to(device).as_strided(record.shape, record.strides);
}

/// `memory` in the entry's shape, as a tensor of its own in autograd's eyes.
at::Tensor shaped(const at::Tensor& memory, const Entry& entry) {
  if (entry.pixels == 1) return memory.view(entry.shape).variable_data();
  const std::vector<int64_t>& shape = entry.shape;
  return memory.view({shape[0], shape[2], shape[3], shape[1]}).permute({0, 3, 1, 2}).variable_data();
}

}  // namespace

Binding::Binding(const Model& model, const Storage& storage, Space space)
    : model_(model), storage_(storage), space_(space) {
  for (size_t index = 0; index < model.entries.size(); ++index) {
    const Entry& entry = model.entries[index];
    const Storage::Place& place = storage.places[index];
    const auto tensor_at = [&](const Buffer& memory) {
      return memory.size() > 0 ? shaped(as_tensor(memory), entry) : at::Tensor();
    };
    Weight& weight = weights_.emplace_back(Weight{tensor_at(place.value), tensor_at(place.narrowed)});
    if (entry.role != Entry::Role::kTrained || place.gradient.size() == 0) continue;
    weight.gradient = tensor_at(place.gradient);
    weight.value.requires_grad_();
    if (weight.narrowed.defined()) weight.narrowed.requires_grad_();
  }
}

Bound Binding::bind(const Program& program) const {
  const size_t count = program.graph.values.size();
  Bound bound{program, std::vector<c10::IValue>(count), Tensors(count), Tensors(count), std::vector<int>(count, kNone)};
  bound.patterns = find_patterns(program);
  const at::Device device = tensor_options(space_, DType::kFloat32).device();
  for (size_t number = 0; number < count; ++number) {
    const pt2::Value& value = program.graph.values[number];
    if (value.source == Source::kWeight && model_.entry_of.contains(value.record)) {
      const int entry = bound.entries[number] = model_.entry_of.at(value.record);
      bound.values[number] = weights_[entry].value;
      bound.narrowed[number] = weights_[entry].narrowed;
      bound.gradients[number] = weights_[entry].gradient;
    } else if (value.source == Source::kWeight || value.source == Source::kConstant) {
      const pt2::Records& records =
          value.source == Source::kWeight ? model_.archive.weights() : program.graph.constants;
      bound.values[number] = read_record(model_.archive, records.at(value.record), device);
    }
  }
  return bound;
}

at::Tensor Binding::copy_of_statistics() const {
  return storage_.statistics.size() > 0 ? as_tensor(storage_.statistics).clone().view(-1) : at::Tensor();
}

at::Tensor Binding::statistic_in(const at::Tensor& statistics, int entry) const {
  const int64_t first = storage_.places[entry].value.as<float>() - storage_.statistics.as<float>();
  return shaped(statistics.narrow(0, first, model_.entries[entry].size()), model_.entries[entry]);
}

void Binding::add_to_batch_statistics(const at::Tensor& statistics, double share) const {
  if (!statistics.defined()) return;
  as_tensor(storage_.batch_statistics).add_(statistics.view({storage_.statistics.rows, -1}), share);
}

FixedTensor read_fixed_tensor(const pt2::Archive& archive, const std::string& name) {
  const at::Tensor stored = read_record(archive, archive.weights().at(name), at::kCPU);
  if (stored.is_complex()) {
    throw InputError("\"{}\" in {} is complex, which Throng cannot write in a state dict. Export a .pt2.", name,
                     archive.what());
  }
  const at::Tensor values = stored.to(stored.is_floating_point() ? at::kFloat : at::kLong).contiguous();
  if (stored.is_floating_point())
    return {.reals = {values.data_ptr<float>(), values.data_ptr<float>() + values.numel()}};
  return {.integers = {values.data_ptr<int64_t>(), values.data_ptr<int64_t>() + values.numel()}};
}

}  // namespace throng::exported
