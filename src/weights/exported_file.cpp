#include "weights/exported_file.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <list>

#include "core/error.hpp"
#include "core/log.hpp"
#include "formats/pt2/last_linear.hpp"
#include "formats/text/tokenizer.hpp"
#include "tower/exported/captions.hpp"
#include "tower/exported/exported_spec.hpp"
#include "weights/logits.hpp"

namespace throng {
namespace {

constexpr std::string_view kProjectionPrefix = "throng_projection.";

const exported::Model& graph_of(const TowerSpec& tower) { return *dynamic_cast<const ExportedSpec&>(tower).model; }

/// In RGB order.
std::array<double, 3> as_stated(const std::array<float, 3>& values, bool bgr) {
  std::array<double, 3> rgb{};
  // Through text, so that 0.485F is written as 0.485.
  for (size_t colour = 0; colour < 3; ++colour)
    rgb[colour] = std::stod(fmt::format("{}", values[bgr ? 2 - colour : colour]));
  return rgb;
}

/// The options win over what the file says, with a warning.
ImageInput choose_input(const Path& path, const exported::Model& graph, const ModelOptions& options) {
  if (options.last_stride != 0)
    throw InputError("{} has its strides in its graph. Leave out --last-stride.", path.string());
  const pt2::Description stated = described_input(graph);
  const std::vector<double> mean(stated.mean.begin(), stated.mean.end());
  const std::vector<double> deviation(stated.deviation.begin(), stated.deviation.end());
  Framing framing = options.overriding(stated.framing);
  framing.size = options.input_size.value_or(framing.size);
  const ImageInput own = image_input(framing, stated.bgr, mean, deviation);
  const ImageInput chosen =
      image_input(framing, options.bgr.value_or(stated.bgr), options.mean.empty() ? mean : options.mean,
                  options.deviation.empty() ? deviation : options.deviation);
  if (graph.description && (own.bgr != chosen.bgr || own.mean != chosen.mean || own.deviation != chosen.deviation)) {
    log_warning("{} says that it takes {} as (pixel / 255 - {}) / {}, and is given something else.", path.string(),
                stated.bgr ? "BGR" : "RGB", stated.mean, stated.deviation);
  } else if (!graph.description && (options.mean.empty() || options.deviation.empty())) {
    log_warning(
        "{} does not say how it takes pictures, so 0.5 stands for a mean or std that is not given. Give --mean and "
        "--std, or data.mean and data.std in a deck; or use throng-import, which records them.",
        path.string());
  }
  return chosen;
}

/// Many a model ends in a linear layer that gives its embedding, so only a classifier's name or width is remarked on.
void warn_of_logits(const Path& path, const exported::Model& graph, const ModelOptions& options) {
  const int64_t outputs = graph.dimensions();
  const std::optional<std::string> module = pt2::last_linear_module(graph.image.evaluation.graph);
  if (!module) {
    if (!is_imagenet_class_count(outputs)) return;
    return log_warning(
        "{} gives {} numbers, which look like an ImageNet classifier's logits, and those make a poor embedding. Import "
        "the model again without its classifier, which throng-import's --drop names.",
        path.string(), outputs);
  }
  if ((*module + ".").starts_with(kProjectionPrefix)) return;
  const auto is_named = [&](const char* word) { return module->find(word) != std::string::npos; };
  if (is_likely_class_count(outputs) || is_named("classifier") || is_named("logits")) {
    report_last_linear(path, *module, outputs, /*is_likely=*/true, options);
  }
}

/// Calls take(entry, rows, values) for each slab of each entry but the counters, and returns their count.
int64_t read_slabs(const Path& path, const std::vector<Entry>& entries,
                   const std::function<void(int, Range, const std::vector<float>&)>& take) {
  constexpr int64_t kSlabFloats = 1 << 20;
  const MappedFile file(path, "the model");
  const TensorFile tensors =
      pt2::state_dict(pt2::Archive(file.bytes(), path.string(), pt2::Archive::Kind::kWhole), file);
  int64_t batches_tracked = 0;
  std::vector<float> values;
  for (int index = 0; index < std::ssize(entries); ++index) {
    const Entry& entry = entries[index];
    const StoredTensor* stored = tensors.find(entry.name);
    if (stored == nullptr || stored->shape != entry.shape) {
      throw InputError("{} has changed while it was read. Start again.", path.string());
    }
    if (entry.role == Entry::Role::kCounter) {
      int64_t count = 0;
      tensors.read(*stored, {0, 1}, std::span(&count, 1));
      batches_tracked = std::max(batches_tracked, count);  // an InstanceNorm's stays at 0
      continue;
    }
    const int64_t columns = entry.size() / entry.rows();
    for (const Range rows : chunks({0, entry.rows()}, std::max<int64_t>(1, kSlabFloats / columns))) {
      values.resize(rows.size() * columns);
      tensors.read(*stored, rows, values);
      if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
        throw InputError("{} has values in \"{}\" that are not finite. Export the model from before it diverged.",
                         path.string(), entry.name);
      }
      take(index, rows, values);
    }
  }
  return batches_tracked;
}

/// Under every name of theirs, in the order of the entries.
std::vector<NamedTensor> entries_as_tensors(const Model& model) {
  std::multimap<int, std::string> names;
  for (const auto& [name, entry] : graph_of(*model.tower).entry_of) names.emplace(entry, name);
  std::vector<NamedTensor> tensors;
  for (const auto& [index, name] : names) {
    const Entry& entry = model.tower->entries[index];
    const bool counts = entry.role == Entry::Role::kCounter;
    tensors.push_back({name, entry.shape,
                       counts ? host_buffer(std::span(&model.weights.batches_tracked, 1))
                              : host_buffer(model.weights.values[index])});
  }
  return tensors;
}

int64_t parameters_of(const TowerSpec& tower, Entry::Side side) {
  std::vector<Entry> entries = tower.entries;
  std::erase_if(entries, [&](const Entry& entry) { return entry.side != side; });
  return count_parameters(entries);
}

std::string describe_side(const TowerSpec& tower, const exported::Side& graphs, Entry::Side side) {
  return fmt::format("{} parameters; {} nodes in {} blocks", parameters_of(tower, side),
                     graphs.training().graph.nodes.size(), graphs.training().blocks.size());
}

}  // namespace

bool is_exported_file(const Path& path) { return pt2::is_archive(MappedFile(path, "the model").bytes()); }

std::string read_definition(const Path& path, bool pooled) {
  const MappedFile file(path, "the model");
  const pt2::Archive archive(file.bytes(), path.string(), pt2::Archive::Kind::kWhole);
  const std::optional<std::string> shortened = pooled ? pt2::definition_before_last_linear(archive) : std::nullopt;
  return shortened ? *shortened : pt2::definition_of(archive);
}

std::shared_ptr<const TowerSpec> read_exported_spec(const Path& path, const ModelOptions& options) {
  const MappedFile file(path, "the model");
  const pt2::Archive archive(file.bytes(), path.string(), pt2::Archive::Kind::kWhole);
  std::optional<std::string> definition =
      options.pooled ? pt2::definition_before_last_linear(archive) : pt2::definition_of(archive);
  if (!definition) {
    throw InputError("{} does not end in a linear layer. Leave out {}.", path.string(), options.pooling_setting);
  }
  const auto graph =
      std::make_shared<const exported::Model>(std::move(*definition), path.string(), /*keeps_strides=*/false);
  auto tower = std::make_shared<const ExportedSpec>(graph, choose_input(path, *graph, options));
  const ImageInput& image = tower->image;
  log_info("{} is {}.", path.string(), tower->summary);
  log_info("It takes (pixel / 255 - {}) / {}, of pictures that are {} with the {} filter.",
           as_stated(image.mean, image.bgr), as_stated(image.deviation, image.bgr),
           image.framing.centre_crop > 0 ? fmt::format("cropped to their central {:.3g}", image.framing.centre_crop)
                                         : "stretched",
           name_of(image.framing.filter));
  if (!options.pooled && !graph->text) warn_of_logits(path, *graph, options);
  return tower;
}

Model read_exported_file(const Path& path, const ModelOptions& options) {
  Model model{read_exported_spec(path, options)};
  const std::vector<Entry>& entries = model.tower->entries;
  model.weights.values.resize(entries.size());
  model.weights.batches_tracked = read_slabs(path, entries, [&](int entry, Range, const std::vector<float>& slab) {
    std::vector<float>& values = model.weights.values[entry];
    values.reserve(entries[entry].size());
    values.insert(values.end(), slab.begin(), slab.end());
  });
  return model;
}

void load_exported_weights(const Path& path, Parameters& parameters) {
  parameters.batches_tracked =
      read_slabs(path, parameters.entries(), [&](int entry, Range rows, const std::vector<float>& slab) {
        parameters.write(parameters.value(entry), entry, rows, host_buffer(slab));
      });
  parameters.refresh_narrowed();
}

bool is_exported(const TowerSpec& tower) { return dynamic_cast<const ExportedSpec*>(&tower) != nullptr; }

std::string describe_exported(const TowerSpec& tower) {
  const exported::Model& graph = graph_of(tower);
  const std::string sign = graph.sign_of_training();
  const Range batches = graph.input_shape()[0].allowed;
  const std::string images = describe_side(tower, graph.image, Entry::Side::kImage);
  const std::string uses =
      fmt::format("{}{}; {}", graph.has_both_modes() ? "both modes" : "one mode",
                  sign.empty() ? "" : ", and it cannot embed, since " + sign,
                  batches.size() == 1 ? fmt::format("batches of {} alone", batches.begin) : "a free batch size");
  if (!graph.text || !tower.text) return fmt::format("{}; {}\n", images, uses);
  const Tokenizer& tokenizer = *tower.text->tokenizer;
  return fmt::format(
      "{} parameters in two towers; {}\n"
      "  image: {}\n"
      "  text: {}; a vocabulary of {}; a context of {} tokens, {}\n"
      "  logits: a learnt scale, {}\n",
      count_parameters(tower.entries), uses, images, describe_side(tower, *graph.text, Entry::Side::kText),
      tokenizer.vocabulary(), tokenizer.context(),
      exported::takes_cut_captions(*graph.text) ? "which is cut to the longest caption" : "which always runs whole",
      graph.bias == kNone ? "and no bias" : "and a learnt bias");
}

void write_exported_file(const Model& model, const Path& path) {
  const exported::Model& graph = graph_of(*model.tower);
  const ImageInput& image = model.tower->image;
  pt2::Description description = described_input(graph);
  description.framing = image.framing;
  description.bgr = image.bgr;
  description.mean = as_stated(image.mean, image.bgr);
  description.deviation = as_stated(image.deviation, image.bgr);
  std::vector<NamedTensor> tensors = entries_as_tensors(model);
  // PyTorch would take the counters for one tied tensor if they shared their memory.
  std::list<int64_t> counts;
  for (NamedTensor& tensor : tensors) {
    if (tensor.values.type == DType::kInt64) tensor.values.data = &counts.emplace_back(model.weights.batches_tracked);
  }
  pt2::write_archive(path, graph.archive, tensors, pt2::to_json(description));
}

bool has_projection(const TowerSpec& tower) {
  return is_exported(tower) && std::ranges::any_of(tower.entries, [](const Entry& entry) {
           return entry.name.starts_with(kProjectionPrefix);
         });
}

void write_exported_state_dict(const Model& model, StateDictPart part,
                               const std::function<void(const std::vector<NamedTensor>&)>& write) {
  const exported::Model& graph = graph_of(*model.tower);
  std::vector<NamedTensor> tensors = entries_as_tensors(model);
  std::list<exported::FixedTensor> fixed;
  for (const auto& [name, record] : graph.archive.weights()) {
    if (graph.entry_of.contains(name)) continue;
    const exported::FixedTensor& values = fixed.emplace_back(exported::read_fixed_tensor(graph.archive, name));
    tensors.push_back(
        {name, record.shape, values.integers.empty() ? host_buffer(values.reals) : host_buffer(values.integers)});
  }
  const bool is_projection = part == StateDictPart::kProjection;
  std::erase_if(tensors,
                [&](const NamedTensor& tensor) { return tensor.name.starts_with(kProjectionPrefix) != is_projection; });
  for (NamedTensor& tensor : tensors) tensor.name.erase(0, is_projection ? kProjectionPrefix.size() : 0);
  write(tensors);
}

}  // namespace throng
