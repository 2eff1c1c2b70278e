// Reading a trained model from whatever a user names: a checkpoint, a run folder or another program's weights file.
#pragma once

#include <memory>
#include <optional>

#include "tower/tower.hpp"

namespace throng {

class CheckpointReader;

/// A tower with its weights in host memory: what files are read into and written from.
struct Model {
  std::shared_ptr<const TowerSpec> tower;
  Weights weights;
};

struct ModelOptions {
  Precision precision = Precision::kFloat32;
  std::optional<bool> bgr;              ///< the colour order, for a weights file that does not show it
  std::optional<ImageSize> input_size;  ///< likewise
  int64_t last_stride = 0;              ///< likewise, of a ResNet; 0 infers it
  /// Likewise, as the deck's data.mean and data.std; empty infers them.
  std::vector<double> mean;
  std::vector<double> deviation;
  /// Taken in place of a size that would be inferred, if the shapes allow it. Unlike input_size, it need not fit.
  std::optional<ImageSize> preferred_size;
  /// These three replace what any model says, a checkpoint too.
  std::optional<double> centre_crop;
  std::optional<Filter> filter;
  std::optional<CropRounding> crop_rounding;
  bool averaged = false;  ///< a checkpoint's average of train.ema, in place of its trained weights
  bool pooled = false;    ///< leave out the linear layer that ends a weights file or a .pt2
  /// How the user asks for `pooled`. A warning about a classifier's logits names it; if it is empty, there is none.
  std::string pooling_setting = "--pooled";

  /// `framing` with those of the three that are given.
  Framing overriding(const Framing& framing) const {
    return {framing.size, centre_crop.value_or(framing.centre_crop), filter.value_or(framing.filter),
            crop_rounding.value_or(framing.crop_rounding)};
  }
};

/// The checkpoint that `path` is, or a run folder's newest. Nothing for any other file; an InputError for no file.
/// For a run folder or its best.h5 it logs, once in a job, which step that is and whether a better one exists,
/// by the scores of the trained or the `averaged` weights.
std::optional<Path> find_checkpoint(const Path& path, bool averaged = false);

/// The deck of the run that wrote a checkpoint.
Deck stored_deck(const CheckpointReader& checkpoint);

/// It does not communicate, and must run on the main thread.
Model read_model(const Path& path, const ModelOptions& options);

/// The model on the device, ready to embed.
std::unique_ptr<Tower> load_model(const Model& model, Precision precision, const Device& device);

}  // namespace throng
