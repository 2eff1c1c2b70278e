#include "weights/exported_keys.hpp"

#include <fmt/ranges.h>

#include "config/sections.hpp"
#include "core/log.hpp"
#include "formats/pt2/last_linear.hpp"
#include "io/checkpoint_file.hpp"
#include "tower/exported/exported_spec.hpp"
#include "tower/tower_checkpoint.hpp"
#include "weights/exported_file.hpp"
#include "weights/logits.hpp"

namespace throng {
namespace {

std::string setting(Deck deck, const std::string& key) { return to_toml(key_table(deck).find(key)->get()); }

ExportedKeys keys_of_graph(const exported::Model& graph, bool keeps_last_layer) {
  const pt2::Description stated = described_input(graph);
  ExportedKeys keys{.fixed = {{"backbone.arch", kExportedArch},
                              {"backbone.widths", "[]"},
                              {"backbone.depths", "[]"},
                              {"backbone.embedding", std::to_string(graph.dimensions())},
                              {"backbone.fc", fmt::format("{}", keeps_last_layer)},
                              {"backbone.last_stride", "2"},
                              {"backbone.dropout", "0"},
                              {"backbone.drop_path", "0"},
                              {"backbone.mask_ratio", "0"}}};
  const std::vector<pt2::Dimension> shape = graph.input_shape();
  (shape[2].is_fixed() && shape[3].is_fixed() ? keys.fixed : keys.defaults)["data.size"] =
      to_setting(stated.framing.size);
  if (!graph.description) return keys;
  keys.defaults.insert({{"backbone.bgr", fmt::format("{}", stated.bgr)},
                        {"data.mean", fmt::format("{}", stated.mean)},
                        {"data.std", fmt::format("{}", stated.deviation)},
                        {"data.centre_crop", fmt::format("{}", stated.framing.centre_crop)},
                        {"data.filter", name_of(stated.framing.filter)},
                        {"data.crop_rounding", name_of(stated.framing.crop_rounding)}});
  return keys;
}

ExportedKeys keys_of_file(const Path& path, const BackboneSettings& given) {
  const exported::Model whole(read_definition(path, /*pooled=*/false), path.string(), /*keeps_strides=*/false);
  const bool drops = !given.fc || (given.drop_classifier && is_imagenet_class_count(whole.dimensions()));
  const std::optional<std::string> shortened = drops ? pt2::definition_before_last_linear(whole.archive) : std::nullopt;
  if (!shortened) return keys_of_graph(whole, /*keeps_last_layer=*/true);
  return keys_of_graph(exported::Model(*shortened, path.string(), /*keeps_strides=*/false), /*keeps_last_layer=*/false);
}

}  // namespace

std::optional<ExportedKeys> keys_of_exported(const Path& source, const BackboneSettings& given) {
  if (!h5::File::is_hdf5(source)) {
    if (!is_exported_file(source)) return std::nullopt;
    return keys_of_file(source, given);
  }
  const CheckpointReader checkpoint(source);
  const Deck trained = stored_deck(checkpoint);
  if (trained.backbone.arch != kExportedArch) return std::nullopt;
  ExportedKeys keys = keys_of_graph(
      exported::Model(stored_definition(checkpoint), source.string(), /*keeps_strides=*/false), trained.backbone.fc);
  for (const char* key : {"backbone.bgr", "data.mean", "data.std", "data.centre_crop", "data.filter",
                          "data.crop_rounding", "data.size"}) {
    if (!keys.fixed.contains(key)) keys.defaults[key] = setting(trained, key);
  }
  return keys;
}

void check_fixed_keys(const Deck& given, const Deck& settled, const ExportedKeys& keys) {
  const auto is_in_file = [&](const std::string& key) { return given.origins.at(key).starts_with(given.file + ","); };
  std::vector<std::string> replaced;
  for (const auto& [key, value] : keys.fixed) {
    if (!given.has(key) || setting(given, key) == setting(settled, key)) continue;
    if (is_in_file(key) && !is_in_file("backbone.init")) {
      replaced.push_back(key);
    } else if (key == "data.size") {
      const ImageSize size = given.data.framing.size;
      given.refuse(key,
                   fmt::format("is not the {} that backbone.init was exported for. Remove the key, or import the model "
                               "again with --size {} {}.",
                               settled.data.framing.size, size.height, size.width));
    } else if (key == "backbone.embedding" && given.is_contrastive()) {
      given.refuse(
          key,
          fmt::format("is not the {} of backbone.init. Remove the key, or import a model with that embed_dim.", value));
    } else if (key == "backbone.embedding") {
      given.refuse(key, fmt::format("is not the {} of backbone.init. Remove the key, or import the model again with "
                                    "--projection {}.",
                                    value, given.backbone.embedding));
    } else if (key == "backbone.fc") {
      given.refuse(key,
                   "cannot change this exported model: only a .pt2 that ends in a linear layer can lose it, when a run "
                   "begins. Remove the key.");
    } else {
      given.refuse(key, "is for a native network, and backbone.init is an exported one. Remove the key.");
    }
  }
  if (replaced.empty()) return;
  log_warning("{} is an exported model, whose graph replaces {} of {}.", given.backbone.init, fmt::join(replaced, ", "),
              given.file);
}

}  // namespace throng
