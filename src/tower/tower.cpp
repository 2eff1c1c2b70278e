#include "tower/tower.hpp"

#include "core/error.hpp"
#include "tower/native/native_spec.hpp"

namespace throng {

std::string TowerSpec::add_to_onnx(OnnxGraph& /*graph*/, const Weights& /*weights*/,
                                   const std::string& /*input*/) const {
  throw InputError("{} cannot be written as ONNX. Export it as .pt or .safetensors.", architecture);
}

std::shared_ptr<const TowerSpec> tower_spec(const Deck& deck, std::string /*definition*/) {
  return std::make_shared<NativeSpec>(describe_network(deck.backbone, deck.data.framing));
}

}  // namespace throng
