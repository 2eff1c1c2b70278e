#include "optim/parameters.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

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

FlatLayout::FlatLayout(const std::vector<Entry>& entries) : rows(entries.size()) {
  std::vector<size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) {
    const Entry& entry = entries[index];
    return std::pair(entry.role == Role::kStatistic && entry.is_locked, entry.order_of_use);
  });
  for (const size_t index : order) {
    if (entries[index].role == Role::kCounter) continue;
    int64_t& end = entries[index].role == Role::kStatistic ? statistic_rows : parameter_rows;
    rows[index] = Range{0, ceil_div(entries[index].size(), kColumns)}.shifted(end);
    end = rows[index].end;
    if (entries[index].role == Role::kStatistic && !entries[index].is_locked) moving_statistic_rows = end;
  }
}

Parameters::Parameters(std::vector<Entry> entries, DType product_type, const Device& device, Use use)
    : entries_(std::move(entries)), layout_(entries_) {
  const auto flat = [&](DType type, int64_t rows) { return Array(device, type, rows, FlatLayout::kColumns); };
  weights = flat(DType::kFloat32, layout_.parameter_rows);
  statistics = flat(DType::kFloat32, layout_.statistic_rows);
  if (product_type != DType::kFloat32) narrowed = flat(product_type, layout_.parameter_rows);
  if (use == Use::kTraining) {
    gradients = flat(DType::kFloat32, layout_.parameter_rows);
    batch_statistics = flat(DType::kFloat32, layout_.statistic_rows);
  }
}

Buffer Parameters::part(const Buffer& flat, int entry) const {
  if (entry == kNone) return {};
  const Entry& described = entries_[entry];
  return flat.slice(layout_.rows[entry]).reshaped(described.rows(), described.size() / described.rows());
}

Buffer Parameters::value(int entry) const {
  return part(entry != kNone && entries_[entry].role == Role::kStatistic ? statistics : weights, entry);
}

Buffer Parameters::total(int entry) const {
  if (entry == kNone || entries_[entry].role == Role::kFrozen) return {};
  return part(entries_[entry].role == Role::kStatistic ? batch_statistics : gradients, entry);
}

void Parameters::write(const Buffer& part, int entry, Range rows, const Buffer& from) const {
  const Buffer given = from.reshaped(rows.size(), part.columns);
  for (const Range slab : slabs(entry)) {
    const Range piece = slab.intersect(rows);
    if (piece.empty()) continue;
    std::vector<float> stored(piece.size() * part.columns);
    transpose_rows(given.slice(piece.shifted(-rows.begin)), part.columns / entries_[entry].pixels,
                   host_buffer(stored, part.columns));
    copy(host_buffer(stored, part.columns), part.slice(piece));
  }
}

/// An entry's rows in pieces of about 1 MiB, so that converting one adds little to the host's peak memory.
std::vector<Range> Parameters::slabs(int entry) const {
  constexpr int64_t kFloats = 1 << 18;
  const Entry& described = entries_[entry];
  return chunks({0, described.rows()}, std::max<int64_t>(1, kFloats * described.rows() / described.size()));
}

void Parameters::initialise(int64_t seed) {
  for (int index = 0; index < std::ssize(entries_); ++index) {
    const Entry& entry = entries_[index];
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

void Parameters::load(const Weights& from) {
  require(from.values.size() == entries_.size(), "weights must have the tower's entries");
  for (int index = 0; index < std::ssize(entries_); ++index) {
    const Entry& entry = entries_[index];
    if (entry.role == Role::kCounter) continue;
    require(std::ssize(from.values[index]) == entry.size(), "an entry's values must have its size");
    write(value(index), index, {0, entry.rows()}, host_buffer(from.values[index]));
  }
  batches_tracked = from.batches_tracked;
  refresh_narrowed();
}

Weights Parameters::to_host() const {
  Weights host{std::vector<std::vector<float>>(entries_.size()), batches_tracked};
  for (int index = 0; index < std::ssize(entries_); ++index) {
    if (entries_[index].role == Role::kCounter) continue;
    host.values[index] = to_vector<float>(value(index));
    to_pytorch_order(host_buffer(host.values[index], value(index).columns), entries_[index].pixels);
  }
  return host;
}

void Parameters::refresh_narrowed() const {
  if (narrowed.size() > 0) copy(weights, narrowed);
}

}  // namespace throng
