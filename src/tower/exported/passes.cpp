#include "tower/exported/passes.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <cstring>
#include <ranges>

#include "core/error.hpp"
#include "device/aten.hpp"
#include "kernels/network/activations.hpp"
#include "tower/exported/interpreter.hpp"

namespace throng::exported {
namespace {

using Role = Entry::Role;
using Source = pt2::Value::Source;
using Tensors = std::vector<at::Tensor>;

/// Freed tensors are reused. Autograd stays on this thread, which has the rank's stream and may be capturing a graph.
class PassScope {
 public:
  explicit PassScope(bool records) : mode_(records) {
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  }

 private:
  c10::InferenceMode ordinary_tensors_{false};
  at::AutoGradMode mode_;
  CachingAllocatorScope allocator_;
};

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

bool takes_gradient(const c10::IValue& value) { return value.isTensor() && value.toTensor().requires_grad(); }

/// A program with its weights and constants.
struct Bound {
  const Program& program;
  std::vector<c10::IValue> values;  ///< [values]
  Tensors narrowed;                 ///< [values]
  std::vector<int> entries;         ///< [values]; kNone for all but weights
};

/// What a micro-batch keeps between its two passes.
struct Pass {
  Buffer pixels;
  Draws draws;
  std::map<int, c10::IValue> crossing;  ///< the blocks' outputs, cut off from the autograd graph that made them
  std::map<int, at::Tensor> roots;      ///< the same with that graph, if they take a gradient and it is kept
  std::map<int, at::Tensor> gradients;
};

}  // namespace

class Passes::Parts {
 public:
  Parts(std::shared_ptr<const Model> model, const ImageInput& image, const Method& method, const Storage& storage,
        const std::function<void()>& after_block)
      : model_(std::move(model)), image_(image), method_(method), storage_(storage), after_block_(after_block) {
    const PassScope scope(false);
    for (size_t index = 0; index < model_->entries.size(); ++index) {
      const Entry& entry = model_->entries[index];
      const Storage::Place& place = storage.places[index];
      const bool is_trained = entry.role == Role::kTrained && place.gradient.size() > 0;
      const auto tensor_at = [&](const Buffer& memory) {
        return memory.size() > 0 ? shaped(as_tensor(memory), entry) : at::Tensor();
      };
      Weight& weight =
          weights_.emplace_back(Weight{tensor_at(place.value), tensor_at(place.narrowed), tensor_at(place.gradient)});
      if (is_trained) weight.value.requires_grad_();
      if (is_trained && weight.narrowed.defined()) weight.narrowed.requires_grad_();
    }
    evaluation_ = bind(model_->evaluation());
    const bool trains =
        std::ranges::any_of(storage.places, [](const Storage::Place& place) { return place.gradient.size() > 0; });
    training_ = trains && model_->has_both_modes() ? bind(model_->training()) : evaluation_;
  }

  void embed(const Buffer& pixels, const Buffer& embeddings, int64_t padded_to) const {
    const PassScope scope(false);
    const Program& program = evaluation_->program;
    const int64_t rows = std::max(pixels.rows, padded_to);
    Frame frame{evaluation_->values};
    frame.values[program.graph.images] = images(pixels, rows);
    for (const Block& block : program.blocks) {
      run_nodes(program, block.nodes, method_, evaluation_->narrowed, frame);
      if (after_block_) after_block_();
    }
    as_tensor(embeddings).copy_(embeddings_in(frame.values[program.graph.embeddings], rows).narrow(0, 0, pixels.rows));
  }

  void forward(const MicroBatch& micro, const Buffer& pixels, const Buffer& embeddings) {
    const PassScope scope(true);
    const Program& program = training_->program;
    Pass& pass =
        awaiting_backward_[micro.index] = {pixels, {micro.random, micro.index, method_.space, method_.is_rehearsal}};
    const at::Tensor statistics = copy_of_statistics();
    for (const Block& block : program.blocks) {
      run_block(block, pass, statistics);
      if (method_.recomputes) pass.roots.clear();
      if (after_block_) after_block_();
    }
    const at::NoGradGuard no_recording;
    as_tensor(embeddings).copy_(embeddings_in(pass.crossing.at(program.graph.embeddings), pixels.rows));
    if (statistics.defined())
      as_tensor(storage_.batch_statistics).add_(statistics.view({storage_.statistics.rows, -1}), micro.share);
  }

  void backward(int64_t micro, const Buffer& gradient, const std::function<void(int entry)>& finished) {
    const PassScope scope(true);
    auto held = awaiting_backward_.extract(micro);
    require(!held.empty(), "a backward pass must follow its forward pass");
    Pass& pass = held.mapped();
    const Program& program = training_->program;
    const at::Tensor embeddings = pass.crossing.at(program.graph.embeddings).toTensor();
    if (embeddings.requires_grad()) {
      pass.gradients[program.graph.embeddings] =
          as_tensor(gradient).to(embeddings.scalar_type()).view(embeddings.sizes());
    }
    const at::Tensor statistics = method_.recomputes ? copy_of_statistics() : at::Tensor();
    for (const Block& block : std::views::reverse(program.blocks)) {
      const bool has_gradient =
          std::ranges::any_of(block.outputs, [&](int value) { return pass.gradients.contains(value); });
      for (const int value : block.outputs) pass.crossing.erase(value);
      if (has_gradient && method_.recomputes) run_block(block, pass, statistics);
      differentiate(block, pass);
      for (const int entry : entries_of(block)) {
        if (block.nodes.contains(model_->entries[entry].order_of_use)) finished(entry);
      }
      if (after_block_) after_block_();
    }
  }

 private:
  struct Weight {
    at::Tensor value;
    at::Tensor narrowed;
    at::Tensor gradient;
  };

  std::shared_ptr<const Bound> bind(const Program& program) const {
    const size_t count = program.graph.values.size();
    Bound bound{program, std::vector<c10::IValue>(count), Tensors(count), std::vector<int>(count, kNone)};
    for (size_t number = 0; number < count; ++number) {
      const pt2::Value& value = program.graph.values[number];
      if (value.source == Source::kWeight && model_->entry_of.contains(value.record)) {
        const int entry = bound.entries[number] = model_->entry_of.at(value.record);
        bound.values[number] = weights_[entry].value;
        bound.narrowed[number] = weights_[entry].narrowed;
      } else if (value.source == Source::kWeight || value.source == Source::kConstant) {
        const pt2::Records& records =
            value.source == Source::kWeight ? model_->archive.weights() : program.graph.constants;
        bound.values[number] = read_record(model_->archive, records.at(value.record), options().device());
      }
    }
    return std::make_shared<Bound>(std::move(bound));
  }

  at::TensorOptions options() const { return tensor_options(method_.space, DType::kFloat32); }

  /// [rows, 3, height, width], normalised.
  at::Tensor images(const Buffer& pixels, int64_t rows) const {
    const ImageSize size = image_.framing.size;
    require(pixels.columns == size.bytes(), "images must have the model's size");
    const std::array<int64_t, 4> shape{rows, size.height, size.width, 3};
    const at::Tensor values =
        rows > pixels.rows || method_.is_rehearsal ? at::zeros(shape, options()) : at::empty(shape, options());
    if (!method_.is_rehearsal) {
      kernels::normalise_pixels(pixels, image_.mean, image_.deviation, image_.bgr,
                                as_buffer(values).first(pixels.rows));
    }
    const at::Tensor channels_last = values.permute({0, 3, 1, 2});
    return model_->is_channels_last ? channels_last : channels_last.contiguous();
  }

  at::Tensor embeddings_in(const c10::IValue& output, int64_t rows) const {
    const int64_t dimensions = model_->dimensions();
    if (!output.isTensor() || output.toTensor().dim() < 2 || output.toTensor().size(0) != rows ||
        output.toTensor().numel() != rows * dimensions) {
      throw InputError("{} does not give {} dimensions for each of {} images. Does it squeeze() its batch away?",
                       model_->archive.what(), dimensions, rows);
    }
    return output.toTensor().reshape({rows, dimensions});
  }

  at::Tensor copy_of_statistics() const {
    return storage_.statistics.size() > 0 ? as_tensor(storage_.statistics).clone().view(-1) : at::Tensor();
  }

  /// Its trained entries, each once.
  std::set<int> entries_of(const Block& block) const {
    std::set<int> entries;
    for (const int value : block.state) {
      const int entry = training_->entries[value];
      if (entry != kNone && model_->entries[entry].role == Role::kTrained) entries.insert(entry);
    }
    return entries;
  }

  /// Autograd records the block even if it will be run again, since LibTorch picks some kernels by that.
  void run_block(const Block& block, Pass& pass, const at::Tensor& statistics) const {
    const Program& program = training_->program;
    Frame frame{std::vector<c10::IValue>(program.graph.values.size()), pass.draws};
    if (&block == &program.blocks.front()) frame.values[program.graph.images] = images(pass.pixels, pass.pixels.rows);
    for (const int value : block.inputs) frame.values[value] = pass.crossing.at(value);
    for (const int value : block.state) {
      frame.values[value] = training_->values[value];
      const int entry = training_->entries[value];
      if (entry == kNone || model_->entries[entry].role != Role::kStatistic) continue;
      const int64_t first = storage_.places[entry].value.as<float>() - storage_.statistics.as<float>();
      frame.values[value] = shaped(statistics.narrow(0, first, model_->entries[entry].size()), model_->entries[entry]);
    }
    run_nodes(program, block.nodes, method_, training_->narrowed, frame);
    for (const int value : block.outputs) {
      const c10::IValue& output = frame.values[value];
      pass.crossing[value] = takes_gradient(output) ? c10::IValue(output.toTensor().detach().requires_grad_()) : output;
      if (takes_gradient(output)) pass.roots[value] = output.toTensor();
    }
  }

  /// Takes the gradients of the block's outputs, and adds to those of its inputs and weights.
  void differentiate(const Block& block, Pass& pass) const {
    Tensors roots;
    Tensors root_gradients;
    for (const int value : block.outputs) {
      pass.crossing.erase(value);
      auto root = pass.roots.extract(value);
      auto gradient = pass.gradients.extract(value);
      if (root.empty() || gradient.empty()) continue;
      roots.push_back(std::move(root.mapped()));
      root_gradients.push_back(std::move(gradient.mapped()));
    }
    std::vector<int> inputs;
    std::ranges::copy_if(block.inputs, std::back_inserter(inputs),
                         [&](int value) { return takes_gradient(pass.crossing.at(value)); });
    Tensors leaves;
    for (const int value : inputs) leaves.push_back(pass.crossing.at(value).toTensor());
    Tensors totals;
    for (const int entry : entries_of(block)) {
      for (const at::Tensor& leaf : {weights_[entry].value, weights_[entry].narrowed}) {
        if (!leaf.defined()) continue;
        leaves.push_back(leaf);
        totals.push_back(weights_[entry].gradient);
      }
    }
    if (roots.empty() || leaves.empty()) return;

    const Tensors found = gradients_of(block, roots, leaves, root_gradients);
    for (size_t leaf = 0; leaf < found.size(); ++leaf) {
      if (!found[leaf].defined()) continue;
      if (leaf >= inputs.size()) {
        totals[leaf - inputs.size()].add_(found[leaf]);
      } else {
        at::Tensor& so_far = pass.gradients[inputs[leaf]];
        so_far = so_far.defined() ? so_far.add(found[leaf]) : found[leaf];
      }
    }
  }

  Tensors gradients_of(const Block& block, const Tensors& roots, const Tensors& leaves,
                       const Tensors& root_gradients) const {
    try {
      return torch::autograd::grad(roots, leaves, root_gradients, /*retain_graph=*/false, /*create_graph=*/false,
                                   /*allow_unused=*/true);
    } catch (const std::exception& error) {
      if (!is_fault_of_graph(error)) throw;
      const std::vector<pt2::Node>& nodes = training_->program.graph.nodes;
      throw InputError("the backward pass of {} fails between {} and {}: {}. Check that PyTorch trains the model.",
                       model_->archive.what(), nodes[block.nodes.begin].describe(),
                       nodes[block.nodes.end - 1].describe(), message_of(error));
    }
  }

  std::shared_ptr<const Model> model_;
  ImageInput image_;
  Method method_;
  Storage storage_;
  const std::function<void()>& after_block_;
  std::vector<Weight> weights_;  ///< [entries]
  std::shared_ptr<const Bound> evaluation_;
  std::shared_ptr<const Bound> training_;
  std::map<int64_t, Pass> awaiting_backward_;  ///< by micro-batch
};

Passes::Passes(std::shared_ptr<const Model> model, const ImageInput& image, const Method& method,
               const Storage& storage)
    : parts_(std::make_unique<Parts>(std::move(model), image, method, storage, after_block)) {}

Passes::~Passes() = default;

void Passes::embed(const Buffer& pixels, const Buffer& embeddings, int64_t padded_to) const {
  parts_->embed(pixels, embeddings, padded_to);
}

void Passes::forward(const MicroBatch& micro, const Buffer& pixels, const Buffer& embeddings) {
  parts_->forward(micro, pixels, embeddings);
}

void Passes::backward(int64_t micro, const Buffer& gradient, const std::function<void(int entry)>& finished) {
  parts_->backward(micro, gradient, finished);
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
