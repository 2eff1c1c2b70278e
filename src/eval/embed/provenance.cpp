#include "eval/embed/provenance.hpp"

#include <fmt/ranges.h>

#include <sstream>

#include "data/load/stored_images.hpp"
#include "weights/model_file.hpp"

namespace throng {
namespace {

/// A sum, since the entries' names and order depend on the file's format.
std::string hash_of(const Weights& weights) {
  uint64_t sum = 0;
  for (const std::vector<float>& values : weights.values) {
    if (!values.empty()) sum += ContentHash::of(std::as_bytes(std::span(values))).low;
  }
  return fmt::format("{:016x}", sum);
}

/// Files keep this text and it is compared as it is, so other wording would make their models seem different.
std::string describe_input(const TowerSpec& tower) {
  const auto& [framing, bgr, mean, deviation] = tower.image;
  const std::string crop = framing.centre_crop > 0 ? fmt::format("centre crop {:g} rounded {}", framing.centre_crop,
                                                                 name_of(framing.crop_rounding))
                                                   : "stretched";
  const auto stride = tower.metadata.find("last_stride");
  return fmt::format("{}, {}, {}, {}, mean {:.4g}, std {:.4g}{}", framing.size, crop, name_of(framing.filter),
                     bgr ? "BGR" : "RGB", fmt::join(mean, " "), fmt::join(deviation, " "),
                     stride != tower.metadata.end() && stride->second == "1" ? ", last stride 1" : "");
}

}  // namespace

ModelStamp ModelStamp::of(const Model& model, const Path& path, bool flip) {
  return {std::filesystem::absolute(path).lexically_normal().string(), hash_of(model.weights),
          describe_input(*model.tower), flip};
}

std::string describe_difference(const ModelStamp& first, const ModelStamp& second) {
  if (first.weights != second.weights) {
    return fmt::format("with different weights ({} with the hash {}, and {} with {})", first.path, first.weights,
                       second.path, second.weights);
  }
  if (first.is_text || second.is_text) return {};
  if (first.input != second.input) {
    return fmt::format("with different preprocessing (\"{}\", and \"{}\")", first.input, second.input);
  }
  if (first.flip != second.flip) return first.flip ? "with and without --flip" : "without and with --flip";
  return {};
}

void Provenance::write(const h5::File& file) const {
  file.set_attribute("model", model.path);
  file.set_attribute("model_weights", model.weights);
  file.set_attribute("model_input", model.input);
  file.set_attribute("flip", std::string(model.flip ? "true" : "false"));
  if (model.is_text) file.set_attribute("side", std::string("text"));
  file.set_attribute("sources", fmt::format("{}\n", fmt::join(images.sources, "\n")));
  if (!images.list_root.empty()) file.set_attribute("list_root", images.list_root);
}

std::optional<Provenance> Provenance::read(const std::function<std::string(const std::string&)>& attribute) {
  if (attribute("model_weights").empty() || attribute("model_input").empty()) return std::nullopt;
  Provenance found{{attribute("model"), attribute("model_weights"), attribute("model_input"),
                    attribute("flip") == "true", attribute("side") == "text"},
                   {.list_root = attribute("list_root")}};
  std::istringstream lines(attribute("sources"));
  for (std::string line; std::getline(lines, line);) found.images.sources.push_back(line);
  return found;
}

}  // namespace throng
