#include "tower/exported/fitness.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "core/error.hpp"
#include "core/log.hpp"

namespace throng::exported {

void check_image_size(const Model& model, ImageSize size) {
  const std::vector<pt2::Dimension> shape = model.input_shape();
  if (!shape[2].allowed.contains(size.height) || !shape[3].allowed.contains(size.width)) {
    throw InputError(
        "{} was exported for images of {}, and cannot take {}. Keep its size, or import it again with --size {} {}.",
        model.archive.what(), ImageSize{shape[2].example, shape[3].example}, size, size.height, size.width);
  }
  if (const std::string guard = model.broken_guard(shape[0].example, size); !guard.empty()) {
    throw InputError(
        "{} was exported on the assumption that {:.200}, which images of {} break. Export it at that size.",
        model.archive.what(), guard, size);
  }
}

void require_evaluation_mode(const Model& model, std::string_view purpose) {
  if (model.sign_of_training().empty()) return;
  throw InputError(
      "{} cannot {}, since {}. {}", model.archive.what(), purpose, model.sign_of_training(),
      model.has_both_modes()
          ? "Make the model's eval() mode turn that off, and import it again."
          : "It was exported in training mode. Export model.eval(), or use throng-import, which keeps both modes.");
}

void check_training(const Model& model, const Deck& deck, ImageSize size) {
  const auto is_trainable = [](const Entry& entry) {
    return entry.role == Entry::Role::kTrained || (entry.role == Entry::Role::kFrozen && entry.is_locked);
  };
  if (std::ranges::none_of(model.entries, is_trainable)) {
    throw InputError(
        "{} has no weight that takes a gradient. Export it with requires_grad set, and outside torch.no_grad().",
        model.archive.what());
  }
  if (deck.validation.any()) require_evaluation_mode(model, "be validated");
  if (deck.backbone.freeze_steps > 0) require_evaluation_mode(model, "serve backbone.freeze_steps");
  const Range batches = model.input_shape()[0].allowed;
  if (!batches.contains(deck.train.micro_batch) || !model.broken_guard(deck.train.micro_batch, size).empty()) {
    const int64_t example = model.input_shape()[0].example;
    deck.refuse("train.micro_batch",
                fmt::format("is a batch that {} was not exported for. {} throng-import, which leaves the batch free.",
                            model.archive.what(), example > 1 ? fmt::format("Write {}, or use", example) : "Use"));
  }
}

void log_what_trains(const Model& model) {
  if (!model.has_both_modes() && model.image.training().sign_of_training.empty()) {
    log_info("{} has one graph, without dropout or batch statistics, so it is trained as it evaluates.",
             model.archive.what());
  } else if (!model.sign_of_training().empty()) {
    log_warning("{} has no evaluation mode, so this run's checkpoints can be exported, but not embed.",
                model.archive.what());
  }
  if (const std::span names(model.without_gradient); !names.empty()) {
    constexpr size_t kShown = 8;
    log_info("No gradient reaches {}{}, so training leaves {} alone.",
             fmt::join(names.first(std::min(kShown, names.size())), ", "),
             names.size() > kShown ? fmt::format(" and {} more", names.size() - kShown) : "",
             names.size() > 1 ? "them" : "it");
  }
  if (model.text && !model.trained.text_side) {
    log_info(
        "{} has two towers, and this objective trains the image side alone. The text side is carried along unchanged, "
        "so its embeddings will match the images' less and less.",
        model.archive.what());
  } else if (model.bias != kNone && !model.trained.bias) {
    log_info("The objective clip has no use for {}, so training leaves it alone.", model.entries[model.bias].name);
  }
}

}  // namespace throng::exported
