#include "tower/exported/model.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "formats/pt2/guards.hpp"
#include "tower/exported/frozen_norms.hpp"

namespace throng::exported {
namespace {

using Role = Entry::Role;
using Source = pt2::Value::Source;

/// It becomes the name of an array in a checkpoint.
bool is_fit_name(const std::string& name) {
  const auto is_odd = [](unsigned char letter) { return letter == '/' || letter < ' '; };
  return !name.empty() && name.size() <= 1024 && name != "." && std::ranges::none_of(name, is_odd);
}

/// The graph's order, which is the module's, and then any that the graph does not list.
std::vector<std::string> names_in_order(const pt2::Graph& graph, pt2::Records weights) {
  std::vector<std::string> names;
  for (const pt2::Value& value : graph.values) {
    if (value.source == Source::kWeight && weights.erase(value.record) > 0) names.push_back(value.record);
  }
  for (const auto& [name, record] : weights) names.push_back(name);
  return names;
}

bool is_same_tensor(const pt2::Record& a, const pt2::Record& b) {
  return a.bytes == b.bytes && a.shape == b.shape && a.strides == b.strides;
}

int64_t dimensions_of(const Program& program) {
  return program.graph.values[program.graph.embeddings].shape[1].example;
}

bool is_parameter(const Entry& entry) { return entry.role == Role::kTrained || entry.role == Role::kFrozen; }

}  // namespace

std::vector<pt2::Dimension> Side::input_shape() const {
  std::vector<pt2::Dimension> shape = evaluation.graph.values[evaluation.graph.input].shape;
  const pt2::Graph& trained = training().graph;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis].allowed = shape[axis].allowed.intersect(trained.values[trained.input].shape[axis].allowed);
  }
  return shape;
}

Model::Model(std::string zip, const std::string& what, bool keeps_strides, Trained what_trains)
    : definition(std::move(zip)),
      archive(definition, what, pt2::Archive::Kind::kDefinition),
      description(pt2::read_description(archive)),
      trained(what_trains),
      image{Program(archive, pt2::kMainGraph)} {
  if (archive.has(pt2::kTrainingGraph.graph)) image.own_training.emplace(archive, pt2::kTrainingGraph);
  if (description && description->text) {
    text = Side{Program(archive, pt2::kTextGraph), Program(archive, pt2::kTextTrainingGraph),
                std::ssize(image.training().graph.nodes)};
  }
  check_sides();
  is_channels_last = !keeps_strides && image.evaluation.takes_any_strides && image.training().takes_any_strides;
  list_entries();
  describe_parameters();
}

void Model::check_sides() const {
  const auto has_no_size = [](const std::vector<pt2::Dimension>& shape) {
    return std::ranges::any_of(shape, &Range::empty, &pt2::Dimension::allowed);
  };
  if (dimensions_of(image.training()) != dimensions() || has_no_size(image.input_shape())) {
    archive.fail("its two modes differ in what they take or give");
  }
  if (!text) return;
  if (dimensions_of(text->evaluation) != dimensions() || dimensions_of(text->training()) != dimensions()) {
    archive.fail("its image side and its text side give embeddings of different sizes");
  }
  if (has_no_size(text->input_shape()) || has_no_size(input_shape())) {
    archive.fail("no batch suits all of its graphs");
  }
}

void Model::freeze_norm_stats() {
  std::set<std::string> frozen = freeze_norms(image.training());
  if (text && trained.text_side) frozen.merge(freeze_norms(text->training()));
  for (const std::string& name : frozen) {
    const auto entry = entry_of.find(name);
    if (entry != entry_of.end() && entries[entry->second].role == Role::kStatistic)
      entries[entry->second].is_locked = true;
  }
}

std::string Model::sign_of_training() const {
  const std::string& of_images = image.evaluation.sign_of_training;
  return of_images.empty() && text ? text->evaluation.sign_of_training : of_images;
}

bool Model::has_trained_entry(const Side& side) const {
  const pt2::Graph& graph = side.training().graph;
  const auto is_trained = [&](int value) {
    const auto entry = entry_of.find(graph.values[value].record);
    return graph.values[value].source == Source::kWeight && entry != entry_of.end() &&
           entries[entry->second].role == Role::kTrained;
  };
  return std::ranges::any_of(side.training().blocks,
                             [&](const Block& block) { return std::ranges::any_of(block.state, is_trained); });
}

int64_t Model::dimensions() const { return dimensions_of(image.evaluation); }

std::vector<pt2::Dimension> Model::input_shape() const {
  std::vector<pt2::Dimension> shape = image.input_shape();
  if (text) shape[0].allowed = shape[0].allowed.intersect(text->input_shape()[0].allowed);
  return shape;
}

std::string Model::broken_guard(int64_t images, ImageSize size) const {
  if (has_both_modes()) return {};
  const std::vector<pt2::Dimension> shape = input_shape();
  const std::array<int64_t, 4> sizes{images, 3, size.height, size.width};
  for (const std::string& guard : image.evaluation.graph.guards) {
    // One that is not understood is known to hold only for the example's sizes.
    bool is_as_example = true;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const bool is_named = guard.find(fmt::format("[{}]", axis)) != std::string::npos;
      if (is_named && sizes[axis] != shape[axis].example) is_as_example = false;
    }
    if (!pt2::guard_holds(guard, sizes).value_or(is_as_example)) return guard;
  }
  return {};
}

int64_t Model::after_all_uses() const {
  const Side& last = text ? *text : image;
  return last.first_order + std::ssize(last.training().graph.nodes);
}

void Model::list_entries() {
  // Whether a graph that runs in training writes it. By place, since a buffer may have several names.
  std::map<std::pair<std::string, int64_t>, bool> written;
  const auto note_writes = [&](const Side& side, bool runs) {
    for (const std::string& name : side.training().written_buffers) {
      written.try_emplace({archive.weights().at(name).member, archive.weights().at(name).bytes.begin}, runs);
    }
  };
  note_writes(image, /*runs=*/true);
  if (text) note_writes(*text, trained.text_side);

  std::map<std::string, std::map<int64_t, std::string>> starts;  // for each member, what starts at each byte
  for (const std::string& name : names_in_order(image.evaluation.graph, archive.weights())) {
    const pt2::Record& record = archive.weights().at(name);
    if (!is_fit_name(name)) archive.fail(fmt::format("it has a tensor named \"{:.100}\"", name));
    if (record.is_parameter && pt2::is_differentiable(record.type) && record.type != pt2::ScalarType::kFloat32) {
      throw InputError(
          "{} has \"{}\" in another type than float32. Export model.float(), and choose the precision in Throng.",
          archive.what(), name);
    }
    const bool is_statistic = !record.is_parameter && written.contains({record.member, record.bytes.begin});
    if (!record.is_fp32_parameter() && !(is_statistic && record.is_fp32_array()) && !is_counter(name, record)) continue;

    std::map<int64_t, std::string>& neighbours = starts[record.member];
    const auto after = neighbours.lower_bound(record.bytes.end);
    if (after != neighbours.begin() && archive.weights().at(std::prev(after)->second).bytes.end > record.bytes.begin) {
      const std::string& other = std::prev(after)->second;
      if (!is_same_tensor(record, archive.weights().at(other))) {
        throw InputError(
            "\"{}\" and \"{}\" in {} overlap without being one tensor. Clone one of them, and export again.", name,
            other, archive.what());
      }
      entry_of[name] = entry_of.at(other);
      continue;
    }
    neighbours[record.bytes.begin] = name;
    entry_of[name] = static_cast<int>(entries.size());
    entries.push_back({.name = name,
                       .shape = record.shape,
                       .role = is_statistic ? Role::kStatistic : (record.is_parameter ? Role::kFrozen : Role::kCounter),
                       .order_of_use = after_all_uses(),
                       .is_locked = is_statistic && !written.at({record.member, record.bytes.begin})});
  }
}

void Model::describe_uses(const Side& side, bool trains) {
  const Program& program = side.training();
  const bool is_image_side = &side == &image;
  const auto note_use = [&](int64_t node, const std::string& parameter, int number) {
    const pt2::Value& value = program.graph.values[number];
    if (value.source != Source::kWeight || !entry_of.contains(value.record)) return;
    Entry& entry = entries[entry_of.at(value.record)];
    if (!is_parameter(entry)) return;
    if (side.first_order + node < entry.order_of_use) {
      entry.order_of_use = side.first_order + node;
      entry.side = is_image_side ? Entry::Side::kImage : Entry::Side::kText;
    }
    if (trains && archive.weights().at(entry.name).requires_grad && program.reaches_output[number]) {
      entry.role = Role::kTrained;
    }
    if (parameter != "weight" && parameter != "bias") return;
    const std::string& name = program.operators[node].name;
    entry.of_norm = entry.of_norm || name.find("_norm") != std::string::npos;
    if (is_image_side && is_channels_last && name.starts_with("conv") && entry.shape.size() == 4) {
      entry.pixels = entry.shape[2] * entry.shape[3];
    }
  };
  for (int64_t node = 0; node < std::ssize(program.graph.nodes); ++node) {
    for (const pt2::Argument& input : program.graph.nodes[node].inputs) {
      for (const int value : input.values()) note_use(node, input.name, value);
    }
  }
}

int Model::describe_scalar(const std::string& name, bool trains) {
  const auto found = entry_of.find(name);
  if (found == entry_of.end() || !is_parameter(entries[found->second]) || entries[found->second].size() != 1) {
    archive.fail(fmt::format("it has no parameter \"{:.100}\" of one number", name));
  }
  Entry& entry = entries[found->second];
  if (entry.order_of_use < after_all_uses())
    archive.fail(fmt::format("a tower reads \"{}\", which is the loss's", name));
  entry.side = Entry::Side::kNeither;
  if (trains && archive.weights().at(name).requires_grad) entry.role = Role::kTrained;
  return found->second;
}

void Model::describe_parameters() {
  describe_uses(image, /*trains=*/true);
  if (text) describe_uses(*text, trained.text_side);
  if (description && description->text) {
    log_scale = describe_scalar(description->text->log_scale, trained.text_side);
    if (description->text->bias) bias = describe_scalar(*description->text->bias, trained.bias);
  }
  for (const std::string& name : description ? description->no_decay : std::vector<std::string>()) {
    if (!entry_of.contains(name)) archive.fail(fmt::format("its no_decay has \"{:.100}\", which is no weight", name));
    entries[entry_of.at(name)].counts_as_vector = true;
  }
  for (const Entry& entry : entries) {
    const bool is_meant_to_train =
        entry.side == Entry::Side::kImage || (entry.side == Entry::Side::kText && trained.text_side);
    if (entry.role == Role::kFrozen && is_meant_to_train && archive.weights().at(entry.name).requires_grad) {
      without_gradient.push_back(entry.name);
    }
  }
}

}  // namespace throng::exported
