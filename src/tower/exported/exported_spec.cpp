#include "tower/exported/exported_spec.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "tower/common_rules.hpp"

namespace throng {
namespace {

using exported::Method;
using exported::Passes;
using Use = Parameters::Use;

// Measured on a CPU: the gaps that the arena leaves between tensors, and the code of autograd and of more operators
// than a native tower calls. A GPU's plan has allowances of its own.
constexpr double kGapShare = 0.05;
constexpr int64_t kCodeBytes = 20 * kMiB;

Method choose_method(const BackboneSettings& settings, Precision precision, Space space) {
  return {space, compute_type(precision), widens_products(settings, precision, space), settings.recompute};
}

TowerCost cost_of(const Method& method, exported::Rehearsals::Bytes bytes, double flops) {
  const bool on_host = method.space == Space::kHost;
  const auto with_gaps = [&](int64_t size) {
    return size + (on_host ? static_cast<int64_t>(kGapShare * static_cast<double>(size)) : 0);
  };
  return {.product_type = method.type,
          .activation_bytes = with_gaps(bytes.held),
          .workspace_bytes = with_gaps(bytes.peak - bytes.held) + (on_host ? kCodeBytes : 0),
          .flops_per_sample = flops};
}

exported::Storage storage_of(const Parameters& parameters) {
  exported::Storage storage{.statistics = parameters.statistics, .batch_statistics = parameters.batch_statistics};
  for (int index = 0; index < std::ssize(parameters.entries()); ++index) {
    const Entry::Role role = parameters.entries()[index].role;
    const auto part = [&](const Buffer& flat) {
      return flat.size() > 0 && role != Entry::Role::kStatistic ? parameters.part(flat, index) : Buffer{};
    };
    exported::Storage::Place& place = storage.places.emplace_back();
    if (role != Entry::Role::kCounter)
      place = {parameters.value(index), part(parameters.narrowed), part(parameters.gradients)};
  }
  return storage;
}

struct TowerOptions {
  int64_t images_evaluated_together = 1;
  int64_t batch = 0;  ///< the global batch; 0 for a tower that only evaluates
  int64_t seed = 0;
};

class ExportedTower final : public Tower {
 public:
  ExportedTower(const ExportedSpec& spec, const Method& method, const Device& device, const TowerOptions& options)
      : Tower(spec, method.type, device, options.batch > 0 ? Use::kTraining : Use::kEvaluation),
        model_(spec.model),
        options_(options),
        passes_(spec.model, spec.image, method, storage_of(parameters)) {}

  void embed(const Batch& samples, Buffer embeddings) override {
    for (const Range rows : chunks({0, samples.size()}, options_.images_evaluated_together)) {
      const int64_t least = std::max(rows.size(), model_->input_shape()[0].allowed.begin);
      const bool is_allowed = model_->broken_guard(least, framing().size).empty();
      passes_.embed(samples[kPixels].slice(rows), embeddings.slice(rows),
                    is_allowed ? least : options_.images_evaluated_together);
    }
  }

  void forward(const StepInputs& inputs, int64_t micro, const Batch& samples, Buffer embeddings) override {
    const double share = static_cast<double>(samples.size()) / static_cast<double>(options_.batch);
    const StepRandom random{Random::for_purpose(options_.seed, "exported graph"), inputs.on_device()};
    passes_.forward({micro, share, random}, samples[kPixels], embeddings);
  }

  void backward(int64_t micro, Buffer gradient, const std::function<void(int entry)>& finished) override {
    passes_.backward(micro, gradient, finished);
  }

  /// The graph has applied its own momentum to each micro-batch's copy.
  double statistics_rate() const override { return 1; }

 private:
  std::shared_ptr<const exported::Model> model_;
  TowerOptions options_;
  Passes passes_;
};

}  // namespace

ExportedSpec::ExportedSpec(std::shared_ptr<const exported::Model> described, const ImageInput& input)
    : model(std::move(described)), rehearsals_(model, input) {
  const std::vector<pt2::Dimension> shape = model->input_shape();
  const ImageSize size = input.framing.size;
  if (!shape[2].allowed.contains(size.height) || !shape[3].allowed.contains(size.width)) {
    throw InputError(
        "{} was exported for images of {}, and cannot take {}. Keep its size, or import it again with --size {} {}.",
        model->archive.what(), ImageSize{shape[2].example, shape[3].example}, size, size.height, size.width);
  }
  if (const std::string guard = model->broken_guard(shape[0].example, size); !guard.empty()) {
    throw InputError(
        "{} was exported on the assumption that {:.200}, which images of {} break. Export it at that size.",
        model->archive.what(), guard, size);
  }
  const pt2::Description description = described_input(*model);
  architecture = kExportedArch;
  dimensions = model->dimensions();
  summary = fmt::format("{}, {} dimensions, {} {}", description.name, dimensions, size, input.bgr ? "BGR" : "RGB");
  fields = {{kPixels, DType::kUInt8, size.bytes()}};
  image = input;
  entries = model->entries;
  definition = model->definition;
  if (!description.source.empty())
    metadata = {{"import_source", description.source}, {"loads_into", description.loads_into}};
}

void ExportedSpec::require_evaluation_mode(std::string_view purpose) const {
  if (model->evaluation().sign_of_training.empty()) return;
  throw InputError(
      "{} cannot {}, since {}. {}", model->archive.what(), purpose, model->evaluation().sign_of_training,
      model->has_both_modes()
          ? "Make the model's eval() mode turn that off, and import it again."
          : "It was exported in training mode. Export model.eval(), or use throng-import, which keeps both modes.");
}

void ExportedSpec::check_training(const Deck& deck) const {
  const auto is_trainable = [](const Entry& entry) {
    return entry.role == Entry::Role::kTrained || (entry.role == Entry::Role::kFrozen && entry.is_locked);
  };
  if (std::ranges::none_of(entries, is_trainable)) {
    throw InputError(
        "{} has no weight that takes a gradient. Export it with requires_grad set, and outside torch.no_grad().",
        model->archive.what());
  }
  if (deck.validation.any()) require_evaluation_mode("be validated");
  if (deck.backbone.freeze_steps > 0) require_evaluation_mode("serve backbone.freeze_steps");
  const Range batches = model->input_shape()[0].allowed;
  if (!batches.contains(deck.train.micro_batch) ||
      !model->broken_guard(deck.train.micro_batch, image.framing.size).empty()) {
    const int64_t example = model->input_shape()[0].example;
    deck.refuse("train.micro_batch",
                fmt::format("is a batch that {} was not exported for. {} throng-import, which leaves the batch free.",
                            model->archive.what(), example > 1 ? fmt::format("Write {}, or use", example) : "Use"));
  }
}

double ExportedSpec::relative_area() const {
  const std::vector<pt2::Dimension> shape = model->input_shape();
  return static_cast<double>(image.framing.size.pixels()) / static_cast<double>(shape[2].example) /
         static_cast<double>(shape[3].example);
}

int64_t ExportedSpec::images_evaluated_together(Space space, int64_t most) const {
  const auto elements = static_cast<double>(elements_evaluated_together(space));
  const double fitting = elements / std::max(1.0, model->evaluation().elements_per_sample() * relative_area());
  const pt2::Dimension batch = model->input_shape()[0];
  const int64_t images =
      std::clamp(std::min(most, static_cast<int64_t>(fitting)), batch.allowed.begin, batch.allowed.end - 1);
  return model->broken_guard(images, image.framing.size).empty() ? images : batch.example;
}

TowerCost ExportedSpec::cost(const Deck& deck, Space space) const {
  check_training(deck);
  const Method method = choose_method(deck.backbone, deck.train.precision, space);
  const double passes = method.recomputes ? 4 : 3;
  // Validation runs in the memory of training, but its graph too must be known to work.
  if (deck.validation.any() || deck.backbone.freeze_steps > 0) evaluation_cost(deck.train.precision, space, 1);
  return cost_of(method, rehearsals_.memory(Use::kTraining, method, deck.train.micro_batch),
                 passes * model->training().flops_per_sample() * relative_area());
}

TowerCost ExportedSpec::evaluation_cost(Precision precision, Space space, int64_t samples) const {
  require_evaluation_mode("embed");
  const Method method = choose_method({}, precision, space);
  return cost_of(method, rehearsals_.memory(Use::kEvaluation, method, images_evaluated_together(space, samples)),
                 model->evaluation().flops_per_sample() * relative_area());
}

std::unique_ptr<Tower> ExportedSpec::for_training(const Deck& deck, const Device& device,
                                                  Collectives& /*ranks*/) const {
  check_training(deck);
  if (!model->has_both_modes() && model->training().sign_of_training.empty()) {
    log_info("{} has one graph, without dropout or batch statistics, so it is trained as it evaluates.",
             model->archive.what());
  } else if (!model->evaluation().sign_of_training.empty()) {
    log_warning("{} has no evaluation mode, so this run's checkpoints can be exported, but not embed.",
                model->archive.what());
  }
  if (const std::span names(model->without_gradient); !names.empty()) {
    constexpr size_t kShown = 8;
    log_info("No gradient reaches {}{}, so training leaves {} alone.",
             fmt::join(names.first(std::min(kShown, names.size())), ", "),
             names.size() > kShown ? fmt::format(" and {} more", names.size() - kShown) : "",
             names.size() > 1 ? "them" : "it");
  }
  const TowerOptions options{images_evaluated_together(device.space, deck.train.micro_batch), deck.train.batch,
                             deck.seed};
  return std::make_unique<ExportedTower>(*this, choose_method(deck.backbone, deck.train.precision, device.space),
                                         device, options);
}

std::unique_ptr<Tower> ExportedSpec::for_evaluation(Precision precision, const Device& device) const {
  require_evaluation_mode("embed");
  const TowerOptions options{images_evaluated_together(device.space, std::numeric_limits<int64_t>::max())};
  return std::make_unique<ExportedTower>(*this, choose_method({}, precision, device.space), device, options);
}

std::string ExportedSpec::add_to_onnx(OnnxGraph& /*graph*/, const Weights& /*weights*/,
                                      const std::string& /*input*/) const {
  throw InputError(
      "PyTorch writes the ONNX of an exported model. Export a .pt2, and convert it as docs/own-models.md shows.");
}

pt2::Description described_input(const exported::Model& model) {
  const std::vector<pt2::Dimension> shape = model.input_shape();
  return model.description.value_or(
      pt2::Description{.name = "an exported graph", .framing = {.size = {shape[2].example, shape[3].example}}});
}

ImageInput image_input(const Framing& framing, bool bgr, const std::vector<double>& mean,
                       const std::vector<double>& deviation) {
  const ImageInput usual;
  return {framing, bgr, input_scaling(usual.mean, mean, bgr), input_scaling(usual.deviation, deviation, bgr)};
}

}  // namespace throng
