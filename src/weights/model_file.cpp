#include "tower/model.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "tower/native/executor.hpp"
#include "tower/stored_tower.hpp"
#include "weights/import.hpp"

namespace throng {
namespace {

/// A CPU gains nothing from activations that outgrow its caches, while a GPU needs many to be busy.
int64_t images_together(const Network& network, Space space) {
  const int64_t elements = (space == Space::kCuda ? 256 : 8) * kMiB;
  int64_t largest = 1;
  for (const Layer& layer : network.layers) largest = std::max(largest, layer.shape.size());
  return std::max<int64_t>(1, elements / largest);
}

class LoadedModel final : public Embedder {
 public:
  LoadedModel(const Model& model, const Method& method, const Device& device)
      : network_(model.network),
        parameters_(network_, method, device, Parameters::Use::kEvaluation),
        executor_(parameters_, method, device) {
    parameters_.load(model);
  }

  int64_t input_size() const override { return network_.input_size; }
  int64_t dimensions() const override { return network_.dimensions(); }
  void embed(Buffer images, Buffer embeddings) override {
    executor_.evaluate(images, embeddings, images_together(network_, images.space));
  }

 private:
  Network network_;
  Parameters parameters_;
  Executor executor_;
};

/// A checkpoint says what its network takes, so an option that disagrees is a mistake.
void check_options(const Path& path, const Network& network, const ModelOptions& options) {
  if (options.bgr.value_or(network.settings.bgr) != network.settings.bgr) {
    throw InputError("{} was trained on {} images. Leave out --colour-order.", path.string(),
                     network.settings.bgr ? "BGR" : "RGB");
  }
  if (options.input_size != 0 && options.input_size != network.input_size) {
    throw InputError("{} was trained on images of {} pixels. Leave out --input-size.", path.string(),
                     network.input_size);
  }
}

}  // namespace

std::optional<Path> find_checkpoint(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) {
    throw InputError("the model {} does not exist. Name a checkpoint, a run folder or a weights file.", path.string());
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

Model read_model(const Path& path, const ModelOptions& options) {
  if (const std::optional<Path> checkpoint = find_checkpoint(path)) {
    Model model = read_stored_model(CheckpointReader(*checkpoint));
    check_options(*checkpoint, model.network, options);
    return model;
  }
  return import_model(path, options);
}

std::unique_ptr<Embedder> make_embedder(const Model& model, Precision precision, const Device& device) {
  // How a model was run in training says nothing about the machine that evaluates it.
  return std::make_unique<LoadedModel>(model, choose_method({}, precision, device.space), device);
}

std::unique_ptr<Embedder> load_model(const Path& path, const ModelOptions& options, const Device& device) {
  return make_embedder(read_model(path, options), options.precision, device);
}

}  // namespace throng
