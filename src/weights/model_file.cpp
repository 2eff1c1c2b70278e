#include "weights/model_file.hpp"

#include "core/error.hpp"
#include "tower/tower_checkpoint.hpp"
#include "weights/exported_file.hpp"
#include "weights/import.hpp"

namespace throng {
namespace {

/// A checkpoint says what its tower takes, so an option that disagrees is a mistake.
void check_options(const Path& path, const ImageInput& image, const ModelOptions& options) {
  if (options.bgr.value_or(image.bgr) != image.bgr) {
    throw InputError("{} was trained on {} images. Leave out --colour-order.", path.string(),
                     image.bgr ? "BGR" : "RGB");
  }
  if (options.input_size.value_or(image.framing.size) != image.framing.size) {
    throw InputError("{} was trained on images of {} pixels. Leave out --input-size.", path.string(),
                     image.framing.size);
  }
  if (options.last_stride != 0 || !options.mean.empty() || !options.deviation.empty()) {
    throw InputError("{} says how it was trained. Leave out --mean, --std and --last-stride.", path.string());
  }
}

}  // namespace

std::optional<Path> find_checkpoint(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) {
    throw InputError(
        "the model {} does not exist. Name a checkpoint, a run folder, a weights file, or the .pt2 that throng-import "
        "makes of a PyTorch model.",
        path.string());
  }
  if (!std::filesystem::is_directory(path, ignored)) {
    return h5::File::is_hdf5(path) ? std::optional(path) : std::nullopt;
  }
  const std::vector<Path> checkpoints = list_checkpoints(path);
  if (checkpoints.empty()) {
    throw InputError("the folder {} holds no checkpoint. Name the `output` of a run that has written one, or a file.",
                     path.string());
  }
  return checkpoints.front();
}

Deck stored_deck(const CheckpointReader& checkpoint) {
  return parse_deck(checkpoint.header().at("deck"), "the deck in " + checkpoint.path().string());
}

Model read_model(const Path& path, const ModelOptions& options) {
  const std::optional<Path> found = find_checkpoint(path);
  if (!found) return is_exported_file(path) ? read_exported_file(path, options) : import_model(path, options);
  const CheckpointReader checkpoint(*found);
  Deck deck = stored_deck(checkpoint);
  deck.data.framing = options.overriding(deck.data.framing);
  deck.backbone.init = found->string();  // where the tower now comes from, for messages
  const std::shared_ptr<const TowerSpec> tower = tower_spec(deck, stored_definition(checkpoint));
  check_options(*found, tower->image, options);
  return {tower, read_stored_weights(checkpoint, tower->entries)};
}

std::unique_ptr<Tower> load_model(const Model& model, Precision precision, const Device& device) {
  std::unique_ptr<Tower> tower = model.tower->for_evaluation(precision, device);
  tower->parameters.load(model.weights);
  return tower;
}

}  // namespace throng
