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

}  // namespace

Model::Model(std::string zip, const std::string& what, bool keeps_strides)
    : definition(std::move(zip)),
      archive(definition, what, pt2::Archive::Kind::kDefinition),
      description(pt2::read_description(archive)),
      main_(archive, pt2::kMainGraph) {
  if (archive.has(pt2::kTrainingGraph.graph)) training_.emplace(archive, pt2::kTrainingGraph);
  const pt2::Graph& trained = training().graph;
  if (trained.values[trained.embeddings].shape[1].example != dimensions() ||
      std::ranges::any_of(input_shape(), &Range::empty, &pt2::Dimension::allowed)) {
    archive.fail("its two modes differ in what they take or give");
  }
  is_channels_last = !keeps_strides && main_.takes_any_strides && training().takes_any_strides;
  list_entries();
  describe_uses();
}

void Model::freeze_norm_stats() {
  for (const std::string& name : freeze_norms(training_ ? *training_ : main_)) {
    const auto entry = entry_of.find(name);
    if (entry != entry_of.end() && entries[entry->second].role == Role::kStatistic)
      entries[entry->second].is_locked = true;
  }
}

std::vector<pt2::Dimension> Model::input_shape() const {
  std::vector<pt2::Dimension> shape = main_.graph.values[main_.graph.images].shape;
  const pt2::Graph& trained = training().graph;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis].allowed = shape[axis].allowed.intersect(trained.values[trained.images].shape[axis].allowed);
  }
  return shape;
}

std::string Model::broken_guard(int64_t images, ImageSize size) const {
  if (has_both_modes()) return {};
  const std::vector<pt2::Dimension> shape = input_shape();
  const std::array<int64_t, 4> sizes{images, 3, size.height, size.width};
  for (const std::string& guard : main_.graph.guards) {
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

void Model::list_entries() {
  std::set<std::pair<std::string, int64_t>> written;  // by place, since a buffer may have several names
  for (const std::string& name : training().written_buffers) {
    written.emplace(archive.weights().at(name).member, archive.weights().at(name).bytes.begin);
  }
  std::map<std::string, std::map<int64_t, std::string>> starts;  // for each member, what starts at each byte
  for (const std::string& name : names_in_order(main_.graph, archive.weights())) {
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
                       .order_of_use = std::ssize(training().graph.nodes)});
  }
}

void Model::describe_uses() {
  const Program& program = training();
  const auto is_trainable = [&](const Entry& entry) { return archive.weights().at(entry.name).requires_grad; };
  const auto note_use = [&](int64_t node, const std::string& parameter, int number) {
    const pt2::Value& value = program.graph.values[number];
    if (value.source != Source::kWeight || !entry_of.contains(value.record)) return;
    Entry& entry = entries[entry_of.at(value.record)];
    if (entry.role == Role::kCounter || entry.role == Role::kStatistic) return;
    const std::string& name = program.operators[node].name;
    entry.order_of_use = std::min(entry.order_of_use, node);
    if (is_trainable(entry) && program.reaches_output[number]) entry.role = Role::kTrained;
    if (parameter != "weight" && parameter != "bias") return;
    entry.of_norm = entry.of_norm || name.find("_norm") != std::string::npos;
    if (is_channels_last && name.starts_with("conv") && entry.shape.size() == 4) {
      entry.pixels = entry.shape[2] * entry.shape[3];
    }
  };
  for (int64_t node = 0; node < std::ssize(program.graph.nodes); ++node) {
    for (const pt2::Argument& input : program.graph.nodes[node].inputs) {
      for (const int value : input.values()) note_use(node, input.name, value);
    }
  }
  for (const Entry& entry : entries) {
    if (entry.role == Role::kFrozen && is_trainable(entry)) without_gradient.push_back(entry.name);
  }
}

}  // namespace throng::exported
