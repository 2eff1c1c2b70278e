#include "objective/distil/teacher.hpp"

#include <fmt/ranges.h>

#include <utility>

#include "core/error.hpp"
#include "core/random.hpp"
#include "io/checkpoint_file.hpp"
#include "kernels/head/distillation.hpp"
#include "weights/export.hpp"

namespace throng {
namespace {

constexpr const char* kTeacherPixels = "teacher pixels";

ModelOptions options_of(const DistilSettings& distil) {
  ModelOptions options{.last_stride = distil.last_stride, .mean = distil.mean, .deviation = distil.deviation};
  if (distil.colour_order != "auto") options.bgr = distil.colour_order == "bgr";
  if (!distil.size.empty()) options.input_size = ImageSize{distil.size.front(), distil.size.back()};
  options.averaged = distil.averaged;
  options.pooled = distil.pooled;
  options.pooling_setting = "distil.pooled = true";
  options.filter = filter_named(distil.filter);
  return options;
}

/// read_model() speaks of the options of `embed`, for which a deck has keys.
std::string in_deck_terms(std::string message) {
  for (const auto& [option, key] : {std::pair<std::string_view, const char*>{"--colour-order", "distil.colour_order"},
                                    {"--input-size", "distil.size"},
                                    {"--mean", "distil.mean"},
                                    {"--std", "distil.std"},
                                    {"--last-stride", "distil.last_stride"}}) {
    for (size_t at = message.find(option); at != std::string::npos; at = message.find(option, at)) {
      message.replace(at, option.size(), key);
    }
  }
  return message;
}

Model read_teacher(const Deck& deck) {
  try {
    Model model = read_model(deck.distil.teacher, options_of(deck.distil));
    for (size_t i = 0; i < model.tower->entries.size(); ++i) {
      require_finite(model.weights.values[i], model.tower->entries[i].name, deck.distil.teacher);
    }
    return model;
  } catch (const InputError& error) {
    deck.refuse("distil.teacher", "cannot be used: " + in_deck_terms(error.what()));
  }
}

std::string fingerprint_of(const Model& model) {
  uint64_t hash = 0;
  const auto add = [&hash](const auto& values) {
    const auto bytes = std::as_bytes(std::span(values));
    if (!bytes.empty()) hash = split_mix(hash ^ checksum_of({0, 1}, host_buffer(bytes, std::ssize(bytes))));
  };
  for (const std::vector<float>& values : model.weights.values) add(values);
  add(model.tower->definition);
  const ImageInput& image = model.tower->image;
  add(fmt::format("{} {} {} {} {}", image.framing.size, name_of(image.framing.filter), image.bgr, image.mean,
                  image.deviation));
  return fmt::format("{:016x}", hash);
}

}  // namespace

TeacherSpec::TeacherSpec(const Deck& deck) : TeacherSpec(deck, read_teacher(deck)) {}

TeacherSpec::TeacherSpec(const Deck& deck, Model model)
    : tower_(model.tower),
      precision_(deck.distil.precision == "auto" ? deck.train.precision : precision_named(deck.distil.precision)),
      fingerprint_(fingerprint_of(model)) {
  weights_ = std::move(model.weights);
  const Framing& own = tower_->image.framing;
  if (own.size != deck.data.framing.size || own.filter != deck.data.framing.filter) {
    view_ = View{kTeacherPixels, own.size, own.filter};
  }
}

int64_t TeacherSpec::host_bytes() const {
  int64_t values = 0;
  for (const Entry& entry : tower_->entries) values += entry.size();
  return values * 4;
}

TeacherCost TeacherSpec::cost(Space space, int64_t samples, int64_t micro_batch) const {
  const TowerCost pass = tower_->evaluation_cost(precision_, space, micro_batch);
  const FlatLayout layout(tower_->entries);
  const int64_t bytes_each = 4 + (pass.product_type == DType::kFloat32 ? 0 : size_of(pass.product_type));
  const int64_t weights = (layout.parameter_rows * bytes_each + layout.statistic_rows * 4) * FlatLayout::kColumns;
  // A GPU has the teacher's copy of the pixels. If they are not the student's, it has the feed's two as well.
  const int64_t pixel_copies = space == Space::kHost ? 0 : (view_ ? 3 : 1);
  return {
      .held_bytes = weights + samples * (tower_->dimensions * 4 + pixel_copies * tower_->image.framing.size.bytes()),
      .workspace_bytes = pass.workspace_bytes,
      .loading_bytes = host_bytes(),
      .flops = pass.flops_per_sample * static_cast<double>(samples)};
}

std::unique_ptr<Tower> TeacherSpec::load(const Device& device) const {
  require(weights_.has_value(), "a teacher must be loaded only once");
  return load_model({tower_, *std::exchange(weights_, std::nullopt)}, precision_, device);
}

Teacher::Teacher(const TeacherSpec& spec, const Device& device, int64_t samples, int64_t micro_batch)
    : tower_(spec.load(device)),
      field_(spec.view() ? spec.view()->field : kPixels),
      micro_batch_(micro_batch),
      device_pixels_(device, DType::kUInt8, device.space == Space::kHost ? 0 : samples, tower_->framing().size.bytes()),
      embeddings_(device, DType::kFloat32, samples, tower_->dimensions()) {}

void Teacher::begin_step(const Batch& batch) {
  pixels_ = batch[field_];
  if (device_pixels_.rows == 0) return;
  copy(pixels_, device_pixels_);
  pixels_ = device_pixels_;
}

void Teacher::embed() {
  for (const Range rows : chunks({0, embeddings_.rows}, micro_batch_)) {
    tower_->embed({{{kPixels, pixels_.slice(rows)}}}, embeddings_.slice(rows));
  }
  kernels::normalise_rows(embeddings_);
}

}  // namespace throng
