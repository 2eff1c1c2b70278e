#include "weights/import.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/log.hpp"
#include "tower/native/native_spec.hpp"
#include "weights/import_hint.hpp"
#include "weights/logits.hpp"
#include "weights/recognise.hpp"

namespace throng {
namespace {

std::string listed(std::string_view fault, const std::vector<std::string>& entries) {
  constexpr size_t kShown = 20;
  std::string text;
  for (size_t i = 0; i < std::min(kShown, entries.size()); ++i) text += fmt::format("\n  {}: {}", fault, entries[i]);
  return entries.size() > kShown ? fmt::format("{}\n  {}: {} more", text, fault, entries.size() - kShown) : text;
}

Recognised recognise_whole(const TensorFile& file, const ModelOptions& options) {
  Recognised found = recognise(file, options);
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const auto& [name, tensor] : found.entries) shapes[name] = tensor->shape;
  if (const Mismatch mismatch(found.network.entries, std::move(shapes)); !mismatch.empty()) {
    throw InputError(
        "{} is nearest to {}, but does not fit it:{}\nGive the whole state dict of a network that "
        "docs/networks.md lists. For another, {}",
        file.file.path().string(), summary_of(found.network), mismatch.lines(), import_hint(file));
  }
  if (found.lacks_size) {
    throw InputError(
        "{} is for images that are not square, and its shapes show only their area: {} is one size that fits. Give "
        "--input-size HEIGHT,WIDTH, or data.size in a deck.",
        file.file.path().string(), found.network.framing.size);
  }
  return found;
}

}  // namespace

Mismatch::Mismatch(const std::vector<Entry>& entries, std::map<std::string, std::vector<int64_t>> shapes) {
  std::erase_if(shapes, [](const auto& each) { return each.first.ends_with(".num_batches_tracked"); });
  for (const Entry& entry : entries) {
    if (entry.role == Entry::Role::kCounter) continue;
    const auto given = shapes.extract(entry.name);
    if (!given) {
      missing.push_back(fmt::format("{} {}", entry.name, entry.shape));
    } else if (given.mapped() != entry.shape) {
      misshapen.push_back(fmt::format("{} is {} in the file, and needs {}", entry.name, given.mapped(), entry.shape));
    }
  }
  for (const auto& [name, shape] : shapes) unexpected.push_back(fmt::format("{} {}", name, shape));
}

std::string Mismatch::lines() const {
  return listed("missing", missing) + listed("wrong shape", misshapen) + listed("unexpected", unexpected);
}

Network import_network(const Path& path, const ModelOptions& options) {
  return recognise_whole(open_tensor_file(path, "the model"), options).network;
}

Model import_model(const Path& path, const ModelOptions& options) {
  const TensorFile file = open_tensor_file(path, "the model");
  const Recognised found = recognise_whole(file, options);
  Model model{std::make_shared<NativeSpec>(found.network)};
  std::vector<std::string> not_finite;
  std::vector<std::string> not_floating;
  for (const Entry& entry : found.network.entries) {
    std::vector<float>& values = model.weights.values.emplace_back();
    const auto given = found.entries.find(entry.name);
    if (entry.role == Entry::Role::kCounter) {
      // Old files have no counters, and some converters turn them into floats. Nothing is computed from them.
      if (given != found.entries.end() && given->second->type == StoredType::kInt64 && given->second->shape.empty()) {
        file.read(*given->second, {0, 1}, std::span(&model.weights.batches_tracked, 1));
      }
    } else if (!is_floating(given->second->type)) {
      not_floating.push_back(entry.name);
    } else {
      values.resize(entry.size());
      file.read(*given->second, {0, entry.rows()}, values);
      if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
        not_finite.push_back(entry.name);
      }
    }
  }
  if (!not_finite.empty() || !not_floating.empty()) {
    throw InputError(
        "{} holds weights that cannot be used:{}{}\nGive a file from before it diverged, overflowed or was "
        "quantised.",
        path.string(), listed("not finite", not_finite), listed("not floating-point", not_floating));
  }
  log_info("{} is {}.", path.string(), model.tower->summary);
  for (const std::string& note : found.notes) log_line(note);
  for (const std::string& warning : found.warnings) log_warning("{}", warning);
  // A file that Throng wrote names its architecture, and marks an fc that it trained as a classifier.
  const int64_t outputs = model.tower->dimensions;
  const bool is_known = file.metadata.contains("architecture") && !is_imagenet_class_count(outputs);
  if (is_resnet(found.network.settings) && found.network.settings.fc && !is_known) {
    report_last_linear(path, "fc", outputs, is_likely_class_count(outputs), options);
  }
  return model;
}

}  // namespace throng
