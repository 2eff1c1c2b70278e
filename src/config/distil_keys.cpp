#include "config/sections.hpp"

namespace throng {
namespace {

constexpr double kAdaDistillMargin = 0.45;

std::vector<std::string> auto_or(std::vector<std::string> choices) {
  choices.insert(choices.begin(), "auto");
  return choices;
}

void declare_teacher_input_keys(KeyTable& table, DistilSettings& distil) {
  table.choice("distil.colour_order", distil.colour_order, {"auto", "rgb", "bgr"},
               "What the teacher takes, where its weights file does not show it.");
  table.integers("distil.size", distil.size, Bounds::between(8, kLargestInputSide),
                 "Likewise, the size of its images: one number, or [height, width].");
  table.numbers("distil.mean", distil.mean, Bounds::fraction(), "Likewise, its `data.mean`.");
  table.numbers("distil.std", distil.deviation, {0, 1, true}, "Likewise, its `data.std`.");
  table.integer("distil.last_stride", distil.last_stride, Bounds::between(0, 2),
                "Likewise, the stride of a ResNet's last stage; 0 infers it.");
  table.choice("distil.filter", distil.filter, auto_or(filter_names()),
               "The filter that resizes the teacher's images, in place of its own.");
}

void check_teacher_input(const Deck& deck) {
  const DistilSettings& distil = deck.distil;
  if (distil.size.size() > 2) deck.refuse("distil.size", "must be one number, or two as [height, width].");
  for (const auto& [key, values] : {std::pair("distil.mean", distil.mean), std::pair("distil.std", distil.deviation)}) {
    if (values.size() == 2 || values.size() > 3) {
      deck.refuse(key, "must have one number, or one for each of three colours.");
    }
  }
}

void resolve_added_feature_loss(Deck& deck) {
  if (deck.distil.loss == DistilLoss::kAdaDistill) {
    deck.refuse("distil.loss", "takes the place of the classes' loss. Set objective = \"distil\", or remove the key.");
  }
  // The head's loss changes by up to `scale` with a cosine, and the feature loss by 2, so at this weight both pull
  // alike.
  const bool has_scale = deck.head.margin != Margin::kSoftmax;
  if (has_scale && !deck.has("distil.weight")) deck.distil.weight = deck.head.scale / 2;
}

void resolve_feature_loss_alone(Deck& deck) {
  refuse_unused(deck, {"head.", "layout.head_", "optimizer.head_lr_factor", "backbone.freeze_steps"},
                "concerns the head, and the feature loss alone has none. Remove the key, or set objective = "
                "\"classes\" to add the feature loss to the head's.");
  if (deck.distil.weight == 0) deck.refuse("distil.weight", "leaves no loss at all. Remove the key.");
}

void resolve_ada_distill(Deck& deck) {
  HeadSettings& head = deck.head;
  if (!deck.has("distil.weight")) deck.distil.weight = 0;
  if (!deck.has("head.margin")) head.margin = Margin::kArcFace;
  if (head.margin == Margin::kArcFace && !deck.has("head.m")) head.m = kAdaDistillMargin;
  if (head.margin == Margin::kSoftmax) {
    deck.refuse("head.margin", "has no centres for AdaDistill to move. Choose a margin, or remove the key.");
  }
  refuse_unused(deck, {"head.update", "head.recompute", "head.smoothing", "optimizer.head_lr_factor"},
                "is for centres that the optimiser trains, and AdaDistill's follow the teacher. Remove the key.");
}

}  // namespace

void declare_distil_keys(KeyTable& table, Deck& deck) {
  DistilSettings& distil = deck.distil;
  table
      .path(
          "distil.teacher", distil.teacher,
          "A frozen model to [learn from](distillation.md): a checkpoint, a run folder or a weights file. It may move "
          "between resumes.")
      .operational();
  table.choice("distil.loss", distil.loss, {"feature", "adadistill"},
               "Under `objective = \"distil\"`: the feature loss alone, which needs no labels, or AdaDistill.");
  table.number("distil.weight", distil.weight, Bounds::at_least(0),
               "What the feature loss is multiplied by. The default is half of `head.scale` beside a margin head, and "
               "0 beside AdaDistill.");
  table.choice("distil.precision", distil.precision, auto_or(precision_names()),
               "Of the teacher's products; `auto` is `train.precision`.");
  table.flag("distil.pooled", distil.pooled,
             "The teacher's file ends in a classifier, and its embedding is the pooled features before that.");
  table.flag("distil.averaged", distil.averaged,
             "The teacher is a run with `train.ema`, and its averaged weights teach.");
  declare_teacher_input_keys(table, distil);
}

void resolve_distil_keys(Deck& deck) {
  if (!deck.distil.has_teacher()) {
    if (deck.objective == ObjectiveKind::kDistil) {
      deck.refuse("objective", "needs a teacher. Set distil.teacher to a checkpoint, a run folder or a weights file.");
    }
    return refuse_unused(deck, {"distil."}, "has no effect without a teacher. Set distil.teacher, or remove the key.");
  }
  check_teacher_input(deck);
  if (deck.objective == ObjectiveKind::kClasses) return resolve_added_feature_loss(deck);
  deck.has_head() ? resolve_ada_distill(deck) : resolve_feature_loss_alone(deck);
}

}  // namespace throng
