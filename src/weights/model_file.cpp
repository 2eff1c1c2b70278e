#include "weights/model_file.hpp"

#include "core/error.hpp"
#include "tower/tower_checkpoint.hpp"
#include "weights/chosen_checkpoint.hpp"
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
  if (options.pooled) {
    throw InputError("{} is a checkpoint, which gives the embedding that was trained. Leave out {}.", path.string(),
                     options.pooling_setting);
  }
  if (options.last_stride != 0 || !options.mean.empty() || !options.deviation.empty()) {
    throw InputError("{} says how it was trained. Leave out --mean, --std and --last-stride.", path.string());
  }
}

}  // namespace

std::optional<Path> find_checkpoint(const Path& path, bool averaged) {
  const std::optional<ChosenCheckpoint> chosen = choose_checkpoint(path, {.averaged = averaged});
  if (!chosen) return std::nullopt;
  return std::filesystem::is_directory(path) ? chosen->path : path;  // a link's name says which weights are meant
}

Deck stored_deck(const CheckpointReader& checkpoint) {
  return parse_deck(checkpoint.header().at("deck"), "the deck in " + checkpoint.path().string());
}

Model read_model(const Path& path, const ModelOptions& options) {
  const std::optional<ChosenCheckpoint> found = choose_checkpoint(path, {.averaged = options.averaged});
  if (!found && options.averaged) {
    throw InputError(
        "{} is a weights file, and only the checkpoint of a run with train.ema holds averaged weights. Leave out {}.",
        path.string(), kAveragedSettings);
  }
  if (!found) return is_exported_file(path) ? read_exported_file(path, options) : import_model(path, options);
  const CheckpointReader checkpoint(found->path);
  check_weights_kind(checkpoint, found->weights);
  Deck deck = stored_deck(checkpoint);
  deck.data.framing = options.overriding(deck.data.framing);
  deck.backbone.init = found->path.string();  // where the tower now comes from, for messages
  const std::shared_ptr<const TowerSpec> tower = tower_spec(deck, stored_definition(checkpoint));
  check_options(found->path, tower->image, options);
  if (found->weights == WeightsKind::kAveraged) return {tower, read_averaged_weights(checkpoint, tower->entries)};
  return {tower, read_stored_weights(checkpoint, tower->entries)};
}

std::unique_ptr<Tower> load_model(const Model& model, Precision precision, const Device& device) {
  std::unique_ptr<Tower> tower = model.tower->for_evaluation(precision, device);
  tower->parameters.load(model.weights);
  return tower;
}

}  // namespace throng
