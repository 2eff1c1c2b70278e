#include "tower/tower.hpp"

#include "core/error.hpp"
#include "tower/exported/exported_spec.hpp"
#include "tower/locking.hpp"
#include "tower/native/native_spec.hpp"

namespace throng {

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
                                                   backbone.operators == Operators::kStock);
    if (backbone.freeze_norm_stats) model->freeze_norm_stats();
    lock_parameters(deck, model->entries, model->entry_of);
    return std::make_shared<ExportedSpec>(
        std::move(model), image_input(deck.data.framing, backbone.bgr, backbone.mean, backbone.deviation));
  }
  Network network = describe_network(backbone, deck.data.framing);
  lock_parameters(deck, network.entries);
  return std::make_shared<NativeSpec>(std::move(network));
}

}  // namespace throng
