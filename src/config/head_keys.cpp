#include "config/sections.hpp"

namespace throng {

void declare_head_keys(KeyTable& table, Deck& deck) {
  HeadSettings& head = deck.head;
  table.choice("head.margin", head.margin, {"cosface", "arcface", "adaface", "softmax"},
               "The loss. `softmax` is a plain linear classifier with a bias: no normalising, scale or margin.");
  table
      .path("head.init", head.init,
            "Where [centres start](growing.md): `random`; `data`, each at the mean embedding of its images; or a "
            "checkpoint or run folder, whose classes keep their centres by name, while new ones start as under `data`.")
      .expects = "`random`, `data` or a path";
  table
      .path("head.names_from", head.names_from,
            "For a checkpoint that does not hold its classes' names: the packed set that it was trained on, if that "
            "has moved.")
      .operational();
  table
      .flag("head.level_new", head.level_new,
            "[Level](growing.md#levelling) new classes with kept ones where their means would claim the kept classes' "
            "images.")
      .operational();
  table.number("head.m", head.m, Bounds::between(0, 2), "The margin. ArcFace's default is 0.5.");
  table.number("head.scale", head.scale, {0, 1000, true}, "What cosines are multiplied by.");
  table.choice(
      "head.gradient", head.gradient, {"exact", "unit_slope"},
      "`exact` differentiates the margin, as AdaFace's code does. `unit_slope` gives the target logit the slope "
      "`scale` and does not clip the angle, as arcface_torch and CVLface do.");
  table.number("head.filter", head.filter, Bounds::below_one(),
               "For noisy labels: another class's cosine above this counts as 0 and gets no gradient. Published runs "
               "use 0.4; 0 turns it off.");
  table.number("head.smoothing", head.smoothing, Bounds::below_one(),
               "Label smoothing, spread over the step's sampled classes.");
  table.number("head.h", head.h, Bounds::at_least(0), "AdaFace: how strongly the embedding's norm moves the margin.");
  table.number("head.alpha", head.alpha, Bounds::fraction(),
               "AdaFace: a batch's weight in the running norm statistics.");
  table.number("head.norm_mean", head.norm_mean, Bounds::at_least(0), "AdaFace: the mean norm to start from.");
  table.number("head.norm_std", head.norm_std, Bounds::at_least(0),
               "AdaFace: the norm's standard deviation to start from.");
  table.integer("head.sub_centres", head.sub_centres, Bounds::between(1, 64),
                "For noisy labels: [centres for each class](sub-centres.md), of which the nearest counts. Published "
                "runs use 3.");
  table.number("head.sample_rate", head.sample_rate, {0, 1, true},
               "The share of the classes that a step uses, besides those of its batch.");
  table.choice("head.state", head.state, {"fp32", "bf16"},
               "How centres and momentum are stored. `bf16` halves the head's memory, and rounds stochastically.");
  table.choice("head.update", head.update, {"exact", "sampled"},
               "`exact` lets an unsampled class catch up on momentum and weight decay, which equals dense SGD. "
               "`sampled` freezes it, and is what AdamW and LAMB do.");
  table.integer("head.tile", head.tile, Bounds::at_least(0), "Classes in one matrix product; 0 suits the device.")
      .operational();
  table
      .flag("head.recompute", head.recompute,
            "Form the softmax's tiles again for the update instead of keeping them: less memory, a third more work. "
            "fp32 always does.")
      .operational();
}

void resolve_head_keys(Deck& deck) {
  HeadSettings& head = deck.head;
  if (head.init.empty()) deck.refuse("head.init", "must be \"random\", \"data\", a checkpoint or a run folder.");
  if (head.init == kCentresFromData && deck.distil.loss == DistilLoss::kAdaDistill) {
    deck.refuse("head.init",
                "is for centres that the optimiser trains, and AdaDistill's follow the teacher. Write "
                "\"random\", or remove the key.");
  }
  if (head.margin == Margin::kArcFace && !deck.has("head.m")) head.m = 0.5;
  if (keeps_adam_moments(deck.optimizer.kind)) {
    if (deck.has("head.update") && head.update == HeadUpdate::kExact) {
      deck.refuse("head.update",
                  "needs SGD or LARS, since idle classes cannot catch up on Adam's moments. Remove the key.");
    }
    head.update = HeadUpdate::kSampled;
  }
  if (head.margin == Margin::kSoftmax && head.filter > 0) {
    deck.refuse("head.filter", "applies to cosines, which the softmax head does not have. Remove the key.");
  }
  if (head.sub_centres > 1 && head.margin == Margin::kSoftmax) {
    deck.refuse("head.sub_centres",
                "takes a class's highest cosine, and the softmax head is one linear layer without cosines. Choose a "
                "margin in head.margin, or remove the key.");
  }
  if (head.sub_centres > 1 && deck.distil.loss == DistilLoss::kAdaDistill) {
    deck.refuse("head.sub_centres",
                "is for centres that the optimiser trains, and AdaDistill's one centre a class follows the teacher. "
                "Remove the key.");
  }
  if (head.smoothing > 0 && head.filter > 0) {
    deck.refuse("head.smoothing",
                "would pull towards the classes that head.filter sets aside. Remove one of the keys.");
  }
}

}  // namespace throng
