#include "tower/exported/exported_spec.hpp"

#include <algorithm>
#include <limits>

#include "core/error.hpp"
#include "core/units.hpp"
#include "formats/text/tokenizer.hpp"
#include "tower/common_rules.hpp"
#include "tower/exported/captions.hpp"
#include "tower/exported/fitness.hpp"

namespace throng {
namespace {

using exported::Method;
using exported::Rehearsals;
using exported::Side;
using exported::TowerOptions;
using Work = Rehearsals::Work;

// Measured on a CPU: the gaps that the arena leaves between tensors, and the code of autograd and of more operators
// than a native tower calls. A GPU's plan has allowances of its own.
constexpr double kGapShare = 0.05;
constexpr int64_t kCodeBytes = 20 * kMiB;

Method choose_method(const BackboneSettings& settings, Precision precision, Space space) {
  return {space, compute_type(precision), widens_products(settings, precision, space), settings.recompute,
          settings.operators != Operators::kStock};
}

TowerCost cost_of(const Method& method, Rehearsals::Bytes bytes, double flops) {
  const bool on_host = method.space == Space::kHost;
  const auto with_gaps = [&](int64_t size) {
    return size + (on_host ? static_cast<int64_t>(kGapShare * static_cast<double>(size)) : 0);
  };
  return {.product_type = method.type,
          .activation_bytes = with_gaps(bytes.held),
          .workspace_bytes = with_gaps(bytes.peak - bytes.held) + (on_host ? kCodeBytes : 0),
          .flops_per_sample = flops};
}

}  // namespace

ExportedSpec::ExportedSpec(std::shared_ptr<const exported::Model> described, const ImageInput& input)
    : model(std::move(described)), rehearsals_(model, *this) {
  const ImageSize size = input.framing.size;
  check_image_size(*model, size);
  const pt2::Description description = described_input(*model);
  architecture = kExportedArch;
  dimensions = model->dimensions();
  summary = fmt::format("{}, {} dimensions, {} {}", description.name, dimensions, size, input.bgr ? "BGR" : "RGB");
  fields = {{kPixels, DType::kUInt8, size.bytes()}};
  image = input;
  text = read_text_side(*model);
  if (text) summary += fmt::format(", captions of {} tokens", text->tokenizer->context());
  if (text && model->trained.text_side) fields.push_back({kTokens, DType::kInt64, text->tokenizer->context()});
  entries = model->entries;
  definition = model->definition;
  if (!description.source.empty())
    metadata = {{"import_source", description.source}, {"loads_into", description.loads_into}};
}

double ExportedSpec::relative_size(const Side& side) const {
  const std::vector<pt2::Dimension> shape = side.input_shape();
  if (text && &side != &model->image) {
    return static_cast<double>(text->tokenizer->context()) / static_cast<double>(shape[1].example);
  }
  return static_cast<double>(image.framing.size.pixels()) / static_cast<double>(shape[2].example) /
         static_cast<double>(shape[3].example);
}

int64_t ExportedSpec::evaluated_together(const Side& side, Space space, int64_t most) const {
  const auto elements = static_cast<double>(elements_evaluated_together(space));
  const double fitting = elements / std::max(1.0, side.evaluation.elements_per_sample() * relative_size(side));
  const pt2::Dimension batch = model->input_shape()[0];
  const int64_t samples =
      std::clamp(std::min(most, static_cast<int64_t>(fitting)), batch.allowed.begin, batch.allowed.end - 1);
  return model->broken_guard(samples, image.framing.size).empty() ? samples : batch.example;
}

TowerOptions ExportedSpec::evaluation_options(Space space, int64_t most) const {
  TowerOptions options{.images_evaluated_together = evaluated_together(model->image, space, most)};
  if (!model->text) return options;
  options.captions_evaluated_together = evaluated_together(*model->text, space, most);
  options.cuts_in_evaluation = takes_cut_captions(*model->text);
  return options;
}

double ExportedSpec::training_flops(const Side& side, const Method& method) const {
  const double passes_back = method.recomputes ? 3 : 2;
  return (1 + (model->has_trained_entry(side) ? passes_back : 0)) * side.training().flops_per_sample() *
         relative_size(side);
}

TowerCost ExportedSpec::cost(const Deck& deck, Space space) const {
  check_training(*model, deck, image.framing.size);
  const Method method = choose_method(deck.backbone, deck.train.precision, space);
  // Validation runs in the memory of training, but its graphs too must be known to work.
  if (deck.validation.any() || deck.backbone.freeze_steps > 0) evaluation_cost(deck.train.precision, space, 1);
  double flops = training_flops(model->image, method);
  if (model->text && model->trained.text_side) flops += training_flops(*model->text, method);
  Rehearsals::Bytes bytes = rehearsals_.memory(Work::kTraining, method, deck.train.micro_batch);
  if (!model->text || !text || (!deck.is_contrastive() && deck.validation.captions.empty())) {
    return cost_of(method, bytes, flops);
  }
  if (!model->trained.text_side) {  // only validation runs it
    const int64_t captions = evaluated_together(*model->text, space, deck.train.micro_batch);
    bytes.peak = std::max(bytes.peak, rehearsals_.memory(Work::kEmbeddingText, method, captions).peak);
  }
  if (takes_cut_captions(*model->text) && deck.contrastive.cut_captions != CaptionCutting::kNever) {
    bytes.peak += bytes_for_lengths(method, text->tokenizer->context());
  }
  return cost_of(method, bytes, flops);
}

TowerCost ExportedSpec::evaluation_cost(Precision precision, Space space, int64_t samples) const {
  require_evaluation_mode(*model, "embed");
  const Method method = choose_method({}, precision, space);
  const TowerOptions options = evaluation_options(space, samples);
  Rehearsals::Bytes bytes = rehearsals_.memory(Work::kEmbeddingImages, method, options.images_evaluated_together);
  if (text) {
    bytes.peak = std::max(bytes.peak,
                          rehearsals_.memory(Work::kEmbeddingText, method, options.captions_evaluated_together).peak);
  }
  return cost_of(method, bytes, model->image.evaluation.flops_per_sample() * relative_size(model->image));
}

std::unique_ptr<Tower> ExportedSpec::for_training(const Deck& deck, const Device& device,
                                                  Collectives& /*ranks*/) const {
  check_training(*model, deck, image.framing.size);
  log_what_trains(*model);
  TowerOptions options = evaluation_options(device.space, deck.train.micro_batch);
  options.batch = deck.train.batch;
  options.seed = deck.seed;
  if (deck.contrastive.cut_captions == CaptionCutting::kNever) options.cuts_in_evaluation = false;
  options.cuts_in_training = decide_cutting_in_training(*model, deck, device.space);
  return make_tower(*this, model, choose_method(deck.backbone, deck.train.precision, device.space), device, options);
}

std::unique_ptr<Tower> ExportedSpec::for_evaluation(Precision precision, const Device& device) const {
  require_evaluation_mode(*model, "embed");
  return make_tower(*this, model, choose_method({}, precision, device.space), device,
                    evaluation_options(device.space, std::numeric_limits<int64_t>::max()));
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
