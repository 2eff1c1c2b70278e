#include "tower/tower.hpp"

#include "core/error.hpp"
#include "tower/exported/exported_spec.hpp"
#include "tower/locking.hpp"
#include "tower/native/native_spec.hpp"

namespace throng {
namespace {

/// Refuses a deck that reads captions, unless the tower has what that takes.
void require_text_side(const Deck& deck, const exported::Model* model) {
  if (model != nullptr && model->text) {
    if (deck.objective != ObjectiveKind::kSigLip || model->bias != kNone) return;
    deck.refuse("objective",
                fmt::format("learns a bias for the logits, and {} has none. Import the model again with throng-import "
                            "--siglip, or write objective = \"clip\".",
                            deck.backbone.init));
  }
  if (!deck.is_contrastive() && deck.validation.captions.empty()) return;
  const std::string lack = model == nullptr ? deck.backbone.arch + " is a native network, for images alone"
                           : model->archive.has(pt2::kTextGraph.graph)
                               ? deck.backbone.init + " loses its own with its last linear layer (backbone.fc = false)"
                               : deck.backbone.init + " has none";
  deck.refuse(deck.is_contrastive() ? "objective" : "validation.captions",
              fmt::format("needs a text tower, and {}. Set backbone.init to the whole of a two-tower model, such as "
                          "`throng-import open_clip:ViT-B-32 --out clip.pt2` writes.",
                          lack));
}

exported::Trained trained_under(const Deck& deck) {
  return {.text_side = deck.is_contrastive(), .bias = deck.objective == ObjectiveKind::kSigLip};
}

}  // namespace

std::string TowerSpec::add_to_onnx(OnnxGraph& /*graph*/, const Weights& /*weights*/,
                                   const std::string& /*input*/) const {
  throw InputError("{} cannot be written as ONNX. Export it as .pt or .safetensors.", architecture);
}

void Tower::embed_text(const Batch& /*samples*/, Buffer /*embeddings*/) {
  require(false, "only a tower with a text side embeds text");
}

void Tower::forward_and_forget(const StepInputs& /*inputs*/, int64_t /*micro*/, const Batch& /*samples*/,
                               Buffer /*embeddings*/) {
  require(false, "this tower cannot serve an objective that scores the whole batch");
}

void Tower::forward_again(const StepInputs& /*inputs*/, int64_t /*micro*/, const Batch& /*samples*/) {
  require(false, "this tower cannot serve an objective that scores the whole batch");
}

std::shared_ptr<const TowerSpec> tower_spec(const Deck& deck, std::string definition) {
  const BackboneSettings& backbone = deck.backbone;
  if (backbone.arch == kExportedArch) {
    auto model = std::make_shared<exported::Model>(std::move(definition), backbone.init,
                                                   backbone.operators == Operators::kStock, trained_under(deck));
    require_text_side(deck, model.get());
    if (backbone.freeze_norm_stats) model->freeze_norm_stats();
    lock_parameters(deck, model->entries, model->entry_of);
    return std::make_shared<ExportedSpec>(
        std::move(model), image_input(deck.data.framing, backbone.bgr, backbone.mean, backbone.deviation));
  }
  require_text_side(deck, nullptr);
  Network network = describe_network(backbone, deck.data.framing);
  lock_parameters(deck, network.entries);
  return std::make_shared<NativeSpec>(std::move(network));
}

}  // namespace throng
