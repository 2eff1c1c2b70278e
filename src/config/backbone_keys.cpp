#include "config/sections.hpp"
#include "core/error.hpp"

namespace throng {

void declare_backbone_keys(KeyTable& table, Deck& deck) {
  BackboneSettings& backbone = deck.backbone;
  table.choice("backbone.arch", backbone.arch, {"iresnet"}, "The network.");
  table.integers("backbone.widths", backbone.widths, Bounds::between(1, 8192), "Each stage's channels.");
  table.integers("backbone.depths", backbone.depths, Bounds::between(1, 1000), "Each stage's blocks.");
  table.integer("backbone.embedding", backbone.embedding, Bounds::between(1, 65536), "The embedding's dimensions.");
}

void resolve_backbone_keys(Deck& deck) {
  if (deck.backbone.widths.empty() || deck.backbone.widths.size() != deck.backbone.depths.size()) {
    deck.refuse("backbone.depths", "must have one entry for each of backbone.widths.");
  }
}

}  // namespace throng
