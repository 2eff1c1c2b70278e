#include "tower/exported/exported_tower.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "tower/exported/captions.hpp"

namespace throng::exported {
namespace {

using Use = Parameters::Use;

Storage storage_of(const Parameters& parameters) {
  Storage storage{.statistics = parameters.statistics, .batch_statistics = parameters.batch_statistics};
  for (int index = 0; index < std::ssize(parameters.entries()); ++index) {
    const Entry::Role role = parameters.entries()[index].role;
    const auto part = [&](const Buffer& flat) {
      return flat.size() > 0 && role != Entry::Role::kStatistic ? parameters.part(flat, index) : Buffer{};
    };
    Storage::Place& place = storage.places.emplace_back();
    if (role != Entry::Role::kCounter)
      place = {parameters.value(index), part(parameters.narrowed), part(parameters.gradients)};
  }
  return storage;
}

class ExportedTower final : public Tower {
 public:
  ExportedTower(const TowerSpec& spec, const std::shared_ptr<const Model>& model, const Method& method,
                const Device& device, const TowerOptions& options)
      : Tower(spec, method.type, device, options.batch > 0 ? Use::kTraining : Use::kEvaluation),
        model_(model),
        options_(options),
        passes_(model, spec.image, method, storage_of(parameters)) {}

  void embed(const Batch& samples, Buffer embeddings) override {
    for (const Range rows : chunks({0, samples.size()}, options_.images_evaluated_together)) {
      const int64_t least = least_batch_for(rows.size());
      const bool is_allowed = model_->broken_guard(least, framing().size).empty();
      passes_.embed(samples[kPixels].slice(rows), embeddings.slice(rows),
                    is_allowed ? least : options_.images_evaluated_together);
    }
  }

  void embed_text(const Batch& samples, Buffer embeddings) override {
    for (const Range rows : chunks({0, samples.size()}, options_.captions_evaluated_together)) {
      passes_.embed_text(captions_of(samples.slice(rows), options_.cuts_in_evaluation), embeddings.slice(rows),
                         least_batch_for(rows.size()));
    }
  }

  void forward(const StepInputs& inputs, int64_t micro, const Batch& samples, Buffer embeddings) override {
    passes_.forward(micro_batch(inputs, micro, samples), embeddings);
  }

  void forward_and_forget(const StepInputs& inputs, int64_t micro, const Batch& samples, Buffer embeddings) override {
    passes_.forward_and_forget(micro_batch(inputs, micro, samples), embeddings);
  }

  void forward_again(const StepInputs& inputs, int64_t micro, const Batch& samples) override {
    passes_.forward_again(micro_batch(inputs, micro, samples));
  }

  void backward(int64_t micro, Buffer gradient, const std::function<void(int entry)>& finished) override {
    passes_.backward(micro, gradient, finished);
  }

  /// A replay would keep the captions' lengths of its capture.
  bool is_usual_step(const Batch& /*batch*/) const override { return !options_.cuts_in_training; }

  /// The graph has applied its own momentum to each micro-batch's copy.
  double statistics_rate() const override { return 1; }

 private:
  int64_t least_batch_for(int64_t samples) const { return std::max(samples, model_->input_shape()[0].allowed.begin); }

  Captions captions_of(const Batch& samples, bool cuts) const {
    if (!model_->text) throw Error("only a tower with a text side takes captions");
    const Buffer& tokens = samples[kTokens];
    return {tokens, cuts ? cut_length(*model_->text, samples[kTokenCount], tokens.columns) : tokens.columns};
  }

  Passes::MicroBatch micro_batch(const StepInputs& inputs, int64_t micro, const Batch& samples) const {
    return {.index = micro,
            .share = static_cast<double>(samples.size()) / static_cast<double>(options_.batch),
            .seed = options_.seed,
            .step = inputs.on_device(),
            .pixels = samples[kPixels],
            .captions = model_->trained.text_side ? captions_of(samples, options_.cuts_in_training) : Captions{}};
  }

  std::shared_ptr<const Model> model_;
  TowerOptions options_;
  Passes passes_;
};

}  // namespace

std::unique_ptr<Tower> make_tower(const TowerSpec& spec, const std::shared_ptr<const Model>& model,
                                  const Method& method, const Device& device, const TowerOptions& options) {
  return std::make_unique<ExportedTower>(spec, model, method, device, options);
}

}  // namespace throng::exported
