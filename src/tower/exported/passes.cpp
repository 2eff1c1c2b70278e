#include "tower/exported/passes.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/error.hpp"
#include "device/aten.hpp"
#include "kernels/network/activations.hpp"
#include "tower/exported/side_passes.hpp"

namespace throng::exported {
namespace {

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

/// The places of the sides in a row of embeddings.
enum SideIndex { kImageSide, kTextSide };

}  // namespace

class Passes::Parts {
 public:
  Parts(std::shared_ptr<const Model> model, const ImageInput& image, const Method& method, const Storage& storage,
        const std::function<void()>& after_block)
      : model_(std::move(model)), image_(image), method_(method), binding_(*model_, storage, method.space) {
    const bool trains =
        std::ranges::any_of(storage.places, [](const Storage::Place& place) { return place.gradient.size() > 0; });
    sides_.emplace_back(*model_, model_->image, binding_, method, trains, after_block);
    if (model_->text) {
      sides_.emplace_back(*model_, *model_->text, binding_, method, trains && model_->trained.text_side, after_block);
    }
  }

  void embed(const Buffer& pixels, const Buffer& embeddings, int64_t padded_to) const {
    const PassScope scope(false);
    const at::Tensor all = sides_[kImageSide].embed(images(pixels, std::max(pixels.rows, padded_to)));
    as_tensor(embeddings).copy_(all.narrow(0, 0, pixels.rows));
  }

  void embed_text(const Captions& captions, const Buffer& embeddings, int64_t padded_to) const {
    const PassScope scope(false);
    const at::Tensor all = sides_.at(kTextSide).embed(tokens(captions, std::max(captions.tokens.rows, padded_to)));
    as_tensor(embeddings).copy_(all.narrow(0, 0, captions.tokens.rows));
  }

  void forward(const MicroBatch& micro, const Buffer& embeddings, bool keeps) {
    const PassScope scope(true);
    std::vector<Pass> passes = passes_of(micro);
    require(embeddings.columns == std::ssize(passes) * model_->dimensions(), "a row must hold each side's embedding");
    const at::Tensor statistics = binding_.copy_of_statistics();
    for (int64_t side = 0; side < std::ssize(passes); ++side) {
      columns_of(side, embeddings)
          .copy_(sides_[side].forward(passes[side], statistics, keeps && sides_[side].has_trained_entry()));
    }
    const at::NoGradGuard no_recording;
    binding_.add_to_batch_statistics(statistics, micro.share);
    if (method_.fuses && !method_.is_rehearsal && !std::exchange(has_logged_, true)) log_what_is_fused(passes);
    if (keeps) awaiting_backward_[micro.index] = std::move(passes);
  }

  void forward_again(const MicroBatch& micro) {
    const PassScope scope(true);
    std::vector<Pass>& passes = awaiting_backward_[micro.index] = passes_of(micro);
    const at::Tensor statistics = binding_.copy_of_statistics();
    for (size_t side = 0; side < passes.size(); ++side) {
      if (sides_[side].has_trained_entry()) sides_[side].forward(passes[side], statistics, /*keeps=*/true);
    }
  }

  void backward(int64_t micro, const Buffer& gradient, const std::function<void(int entry)>& finished) {
    const PassScope scope(true);
    auto held = awaiting_backward_.extract(micro);
    require(!held.empty(), "a backward pass must follow its forward pass");
    std::vector<Pass>& passes = held.mapped();
    // These come last in the order of use, and the objective has added their gradients already.
    for (const int entry : {model_->bias, model_->log_scale}) {
      if (entry != kNone && model_->entries[entry].role == Entry::Role::kTrained) finished(entry);
    }
    for (int64_t side = std::ssize(passes) - 1; side >= 0; --side) {
      if (sides_[side].has_trained_entry()) sides_[side].backward(passes[side], columns_of(side, gradient), finished);
    }
  }

 private:
  void log_what_is_fused(const std::vector<Pass>& passes) const {
    FusedCounts counts;
    for (const Pass& pass : passes) {
      for (const auto& [name, count] : pass.fused) counts[name] += count;
    }
    log_fused(counts, model_->archive.what());
  }

  /// One for each side that runs in training.
  std::vector<Pass> passes_of(const MicroBatch& micro) const {
    const auto draws_for = [&](std::string_view purpose) {
      return Draws{
          {Random::for_purpose(micro.seed, purpose), micro.step}, micro.index, method_.space, method_.is_rehearsal};
    };
    const int64_t rows = micro.pixels.rows;
    std::vector<Pass> passes;
    passes.push_back(
        {rows, [this, micro] { return images(micro.pixels, micro.pixels.rows); }, draws_for("exported graph")});
    if (!model_->trained.text_side) return passes;
    passes.push_back(
        {rows, [this, micro] { return tokens(micro.captions, micro.pixels.rows); }, draws_for("exported text graph")});
    return passes;
  }

  /// A side's part of the embeddings, or of their gradient.
  at::Tensor columns_of(int64_t side, const Buffer& rows) const {
    return as_tensor(rows).narrow(1, side * model_->dimensions(), model_->dimensions());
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

  /// [rows, captions.length]. It is a copy, since a graph may write to its input.
  at::Tensor tokens(const Captions& captions, int64_t rows) const {
    at::Tensor ids = at::zeros({rows, captions.length}, tensor_options(method_.space, DType::kInt64));
    ids.narrow(0, 0, captions.tokens.rows).copy_(as_tensor(captions.tokens).narrow(1, 0, captions.length));
    return ids;
  }

  std::shared_ptr<const Model> model_;
  ImageInput image_;
  Method method_;
  Binding binding_;
  std::vector<SidePasses> sides_;                           ///< by SideIndex
  std::map<int64_t, std::vector<Pass>> awaiting_backward_;  ///< by micro-batch
  bool has_logged_ = false;
};

Passes::Passes(std::shared_ptr<const Model> model, const ImageInput& image, const Method& method,
               const Storage& storage) {
  const PassScope scope(false);
  parts_ = std::make_unique<Parts>(std::move(model), image, method, storage, after_block);
}

Passes::~Passes() = default;

void Passes::embed(const Buffer& pixels, const Buffer& embeddings, int64_t padded_to) const {
  parts_->embed(pixels, embeddings, padded_to);
}

void Passes::embed_text(const Captions& captions, const Buffer& embeddings, int64_t padded_to) const {
  parts_->embed_text(captions, embeddings, padded_to);
}

void Passes::forward(const MicroBatch& micro, const Buffer& embeddings) {
  parts_->forward(micro, embeddings, /*keeps=*/true);
}

void Passes::forward_and_forget(const MicroBatch& micro, const Buffer& embeddings) {
  parts_->forward(micro, embeddings, /*keeps=*/false);
}

void Passes::forward_again(const MicroBatch& micro) { parts_->forward_again(micro); }

void Passes::backward(int64_t micro, const Buffer& gradient, const std::function<void(int entry)>& finished) {
  parts_->backward(micro, gradient, finished);
}

}  // namespace throng::exported
