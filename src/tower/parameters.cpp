#include "tower/parameters.hpp"

#include <algorithm>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/random.hpp"

namespace throng {
namespace {

using Role = Entry::Role;

/// Transposes each row of `from`, taken as a matrix of `height` rows.
void transpose_rows(const Buffer& from, int64_t height, const Buffer& to) {
  const int64_t width = from.columns / height;
  for (int64_t row = 0; row < from.rows; ++row) {
    const float* source = from.as<float>() + row * from.columns;
    float* target = to.as<float>() + row * from.columns;
    for (int64_t i = 0; i < height; ++i) {
      for (int64_t j = 0; j < width; ++j) target[j * height + i] = source[i * width + j];
    }
  }
}

float initial_value(const Initial& initial, const Random& random, int64_t index) {
  const auto value = static_cast<float>(initial.value);
  if (initial.kind == Initial::Kind::kConstant) return value;
  return initial.kind == Initial::Kind::kNormal ? value * random.normal(index) : random.uniform(index, -value, value);
}

}  // namespace

void to_pytorch_order(const Buffer& rows, int64_t pixels) {
  if (pixels == 1) return;
  std::vector<float> stored(rows.columns);
  for (int64_t row = 0; row < rows.rows; ++row) {
    const Buffer target = rows.slice({row, row + 1});
    std::copy_n(target.as<float>(), rows.columns, stored.begin());
    transpose_rows(host_buffer(stored, rows.columns), pixels, target);
  }
}

FlatLayout::FlatLayout(const Network& network) : rows(network.entries.size()) {
  for (const Layer& layer : network.layers) {
    first_row_of_layer.push_back(parameter_rows);
    for (const int index : {layer.weight, layer.bias, layer.mean, layer.variance}) {
      if (index == kNone) continue;
      const Entry& entry = network.entries[index];
      int64_t& end = entry.role == Role::kStatistic ? statistic_rows : parameter_rows;
      rows[index] = Range{0, ceil_div(entry.size(), kColumns)}.shifted(end);
      end = rows[index].end;
    }
  }
}

Parameters::Parameters(const Network& network, const Method& method, const Device& device, Use use)
    : network_(network), layout_(network) {
  const auto flat = [&](DType type, int64_t rows) { return Array(device, type, rows, FlatLayout::kColumns); };
  weights = flat(DType::kFloat32, layout_.parameter_rows);
  statistics = flat(DType::kFloat32, layout_.statistic_rows);
  if (method.products != DType::kFloat32) narrowed = flat(method.products, layout_.parameter_rows);
  if (use == Use::kTraining) {
    gradients = flat(DType::kFloat32, layout_.parameter_rows);
    batch_statistics = flat(DType::kFloat32, layout_.statistic_rows);
  }
}

Buffer Parameters::part(const Buffer& flat, int entry) const {
  if (entry == kNone) return {};
  const Entry& described = network_.entries[entry];
  return flat.slice(layout_.rows[entry]).reshaped(described.rows(), described.size() / described.rows());
}

Buffer Parameters::value(int entry) const {
  return part(entry != kNone && network_.entries[entry].role == Role::kStatistic ? statistics : weights, entry);
}

Buffer Parameters::total(int entry) const {
  if (entry == kNone || network_.entries[entry].role == Role::kFrozen) return {};
  return part(network_.entries[entry].role == Role::kStatistic ? batch_statistics : gradients, entry);
}

void Parameters::read(const Buffer& part, int entry, Range rows, const Buffer& to) const {
  const Buffer wanted = to.reshaped(rows.size(), part.columns);
  copy(part.slice(rows), wanted);
  to_pytorch_order(wanted, network_.entries[entry].pixels);
}

void Parameters::write(const Buffer& part, int entry, Range rows, const Buffer& from) const {
  const Buffer given = from.reshaped(rows.size(), part.columns);
  for (const Range slab : slabs(entry)) {
    const Range piece = slab.intersect(rows);
    if (piece.empty()) continue;
    std::vector<float> stored(piece.size() * part.columns);
    transpose_rows(given.slice(piece.shifted(-rows.begin)), part.columns / network_.entries[entry].pixels,
                   host_buffer(stored, part.columns));
    copy(host_buffer(stored, part.columns), part.slice(piece));
  }
}

/// Small enough to leave no mark on the host's peak memory.
std::vector<Range> Parameters::slabs(int entry) const {
  constexpr int64_t kFloats = 1 << 18;
  const Entry& described = network_.entries[entry];
  return chunks({0, described.rows()}, std::max<int64_t>(1, kFloats * described.rows() / described.size()));
}

void Parameters::initialise(int64_t seed) {
  for (int index = 0; index < std::ssize(network_.entries); ++index) {
    const Entry& entry = network_.entries[index];
    if (entry.role == Role::kCounter) continue;
    const Random random = Random(seed, "backbone weights").fork(index);
    const Buffer target = value(index);
    for (const Range rows : slabs(index)) {
      std::vector<float> values(rows.size() * target.columns);
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        values[i] = initial_value(entry.initial, random, rows.begin * target.columns + i);
      }
      write(target, index, rows, host_buffer(values));
    }
    beat();
  }
  refresh_narrowed();
}

void Parameters::load(const Model& model) {
  require(model.values.size() == network_.entries.size(), "a model has the network's entries");
  for (int index = 0; index < std::ssize(network_.entries); ++index) {
    const Entry& entry = network_.entries[index];
    if (entry.role == Role::kCounter) continue;
    require(std::ssize(model.values[index]) == entry.size(), "a model's entry has the network's size");
    write(value(index), index, {0, entry.rows()}, host_buffer(model.values[index]));
  }
  batches_tracked = model.batches_tracked;
  refresh_narrowed();
}

Model Parameters::model() const {
  Model model{network_, std::vector<std::vector<float>>(network_.entries.size()), batches_tracked};
  for (int index = 0; index < std::ssize(network_.entries); ++index) {
    const Entry& entry = network_.entries[index];
    if (entry.role == Role::kCounter) continue;
    model.values[index].resize(entry.size());
    read(value(index), index, {0, entry.rows()}, host_buffer(model.values[index]));
  }
  return model;
}

void Parameters::refresh_narrowed() const {
  if (narrowed.size() > 0) copy(weights, narrowed);
}

}  // namespace throng
