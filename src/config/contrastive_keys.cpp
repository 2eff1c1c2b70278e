#include "config/sections.hpp"

namespace throng {

void declare_contrastive_keys(KeyTable& table, Deck& deck) {
  table.number("contrastive.max_scale", deck.contrastive.max_scale, Bounds::between(1, 10000),
               "After each step, the learnt scale of the logits is clamped between 1 and this.");
  table
      .choice("contrastive.cut_captions", deck.contrastive.cut_captions, {"auto", "always", "never"},
              "Run the text tower only as far as a micro-batch's longest caption, where its mask is causal. `auto` "
              "does, except on a GPU with `train.graphs`, whose shapes are fixed.")
      .operational();
}

void resolve_contrastive_keys(Deck& deck) {
  if (!deck.is_contrastive()) {
    return refuse_unused(
        deck, {"contrastive."},
        "has no effect under this objective. Set objective = \"clip\" or \"siglip\", or remove the key.");
  }
  refuse_unused(deck, {"head.", "layout.head_", "optimizer.head_lr_factor", "backbone.freeze_steps"},
                "concerns the head, and a contrastive objective has none. Remove the key.");
  refuse_unused(deck, {"distil."}, "is for a teacher, which a contrastive objective does not take. Remove the key.");
}

}  // namespace throng
