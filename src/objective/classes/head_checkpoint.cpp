#include "objective/classes/head_checkpoint.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.hpp"

namespace throng {
namespace {

constexpr const char* kCentres = "head/centres";
constexpr const char* kMomentum = "head/momentum";
constexpr const char* kVariance = "head/variance";
constexpr const char* kIdleSince = "head/idle_since";
constexpr const char* kIdleTable = "head/idle_table";
constexpr const char* kScalars = "head/scalars";  ///< the updates so far, and AdaFace's mean and deviation
constexpr int64_t kScalarCount = 3;
constexpr std::array kArraysByClass{kCentres, kMomentum, kVariance, kIdleSince};

/// Each has one row for a class, with all of its centres.
std::map<std::string, Buffer> arrays_by_class(const HeadShape& shape, const ShardedHead* head) {
  const Buffer none{nullptr, shape.state, 0, shape.width};
  const kernels::Centres centres =
      head != nullptr ? head->store().centres() : kernels::Centres{none, none, none, {nullptr, DType::kInt32}};
  std::map<std::string, Buffer> arrays{{kCentres, centres.weights}, {kIdleSince, centres.idle_since}};
  if (shape.moments > 0) arrays[kMomentum] = centres.momentum;
  if (shape.moments == 2) arrays[kVariance] = centres.variance;
  for (auto& entry : arrays) {
    Buffer& array = entry.second;
    array = array.reshaped(array.rows / shape.sub_centres, shape.sub_centres * array.columns);
  }
  return arrays;
}

/// Of one of arrays_by_class().
std::vector<int64_t> stored_shape(const HeadShape& shape, const Buffer& array) {
  if (shape.sub_centres == 1) return {shape.classes, array.columns};
  return {shape.classes, shape.sub_centres, array.columns / shape.sub_centres};
}

/// Only the head's first rank passes any `values`.
void add_small(CheckpointWriter& writer, const char* name, int64_t rows, int64_t columns, std::vector<double> values) {
  const Range mine{0, std::ssize(values) / columns};
  writer.add(
      {name, DType::kFloat64, {rows, columns}, mine, [values = std::move(values), columns](Range part, Buffer slab) {
         copy(host_buffer(values, columns).slice(part), slab);
       }});
}

std::vector<double> read_small(const CheckpointReader& reader, const char* name) {
  reader.type(name);
  const std::vector<int64_t> shape = reader.shape(name);
  if (shape.size() != 2 || shape[0] < 1 || shape[0] > IdleTable::kMostEntries || shape[1] > IdleTable::kColumns) {
    throw InputError("{} is damaged: \"{}\" has an impossible shape. Use an earlier checkpoint.",
                     reader.path().string(), name);
  }
  std::vector<double> values(shape[0] * shape[1]);
  reader.read_whole(name, host_buffer(values));
  return values;
}

uint64_t read_part(const CheckpointReader& reader, const std::string& name, const HeadShape& shape, const Buffer& to) {
  reader.type(name);
  if (reader.shape(name) != stored_shape(shape, to)) {
    throw InputError(
        "\"{}\" in {} is not {}, as this head needs. To change its kind, start a new run with "
        "backbone.init.",
        name, reader.path().string(), fmt::join(stored_shape(shape, to), " x "));
  }
  return reader.read(name, shape.mine,
                     [&](Range rows, Buffer slab) { copy(slab, to.slice(rows.shifted(-shape.mine.begin))); });
}

/// Collective. `sums` has this rank's part of the checksum of each array that it has read.
void verify_parts(const CheckpointReader& reader, const Communicator& ranks, std::map<std::string, uint64_t> sums) {
  for (const char* name : kArraysByClass) {
    const bool was_read = sums.contains(name);
    uint64_t total = 0;
    for (const uint64_t part : ranks.all_gather(sums[name])) total += part;
    ranks.agree([&] {
      if (was_read) reader.verify(name, total);
    });
  }
}

}  // namespace

void save_head(CheckpointWriter& writer, const HeadShape& shape, const ShardedHead* head) {
  const Range mine = head != nullptr ? shape.mine : Range{};
  for (const auto& entry : arrays_by_class(shape, head)) {
    const Buffer& array = entry.second;
    const auto fill = [array, mine](Range rows, Buffer slab) { copy(array.slice(rows.shifted(-mine.begin)), slab); };
    writer.add({entry.first, array.type, stored_shape(shape, array), mine, fill});
  }
  std::vector<double> table;
  std::vector<double> scalars;
  if (head != nullptr && shape.rank == 0) {
    table = head->store().idle_table().values();
    scalars = {static_cast<double>(head->store().updates()), head->norm_statistics().mean, head->norm_statistics().std};
  }
  const int64_t entries = writer.ranks().all_reduce<int64_t>(std::ssize(table) / IdleTable::kColumns, Reduction::kMax);
  add_small(writer, kIdleTable, entries, IdleTable::kColumns, std::move(table));
  add_small(writer, kScalars, kScalarCount, 1, std::move(scalars));
}

void restore_head(const CheckpointReader& reader, const Communicator& ranks, ShardedHead* head) {
  std::map<std::string, uint64_t> sums;
  ranks.agree([&] {
    if (head == nullptr) return;
    for (const auto& [name, array] : arrays_by_class(head->shape(), head)) {
      sums[name] = read_part(reader, name, head->shape(), array);
    }
    const StoredHead stored(reader);
    head->store().restore(IdleTable(stored.idle_table()), stored.updates());
    head->set_norm_statistics(stored.norms());
  });
  verify_parts(reader, ranks, std::move(sums));
}

void verify_head(const CheckpointReader& reader, const Communicator& ranks) {
  std::map<std::string, uint64_t> sums;
  ranks.agree([&] {
    for (const char* name : kArraysByClass) {
      if (!reader.has(name)) continue;
      const Range share = Partition(reader.shape(name).at(0), ranks.size())[ranks.rank()];
      sums[name] = reader.read(name, share, [](Range /*rows*/, Buffer /*slab*/) {});
    }
  });
  verify_parts(reader, ranks, std::move(sums));
}

StoredHead::StoredHead(const CheckpointReader& reader)
    : reader_(reader),
      table_(read_small(reader, kIdleTable)),
      scalars_(read_small(reader, kScalars)),
      shape_(reader.shape(kCentres)) {}

int64_t StoredHead::moments() const { return (reader_.has(kMomentum) ? 1 : 0) + (reader_.has(kVariance) ? 1 : 0); }

int64_t StoredHead::slab_rows() const { return std::max<int64_t>(1, kReadSlabBytes / (4 * sub_centres() * width())); }

StoredHead::Rows StoredHead::read(Range rows) {
  const auto read_array = [&](const char* name, Buffer to) {
    if (!reader_.has(name)) return;
    sums_[name] +=
        reader_.read(name, rows, [&](Range part, Buffer slab) { copy(slab, to.slice(part.shifted(-rows.begin))); });
  };
  const int64_t centres = rows.size() * sub_centres();
  const int64_t columns = sub_centres() * width();
  const std::vector<float> zeros(centres * width());
  Rows values{zeros, zeros, zeros};
  std::vector<int32_t> since(centres);
  read_array(kCentres, host_buffer(values.weights, columns));
  read_array(kMomentum, host_buffer(values.momentum, columns));
  read_array(kVariance, host_buffer(values.variance, columns));
  read_array(kIdleSince, host_buffer(since, sub_centres()));
  for (int64_t row = 0; row < centres; ++row) {
    // A damaged entry is caught by its checksum.
    const int64_t entry = std::clamp<int64_t>(since[row], 0, std::ssize(table_) / IdleTable::kColumns - 1);
    const double* idle = &table_[entry * IdleTable::kColumns];
    for (int64_t at = row * width(); at < (row + 1) * width(); ++at) {
      const double weight = values.weights[at];
      const double moment = values.momentum[at];
      values.weights[at] = static_cast<float>(idle[0] * weight + idle[1] * moment);
      values.momentum[at] = static_cast<float>(idle[2] * weight + idle[3] * moment);
    }
  }
  return values;
}

void StoredHead::verify() const {
  for (const auto& [name, sum] : sums_) reader_.verify(name, sum);
}

void read_centres(const CheckpointReader& reader, int64_t columns, const RowVisitor& take) {
  StoredHead stored(reader);
  require(columns <= stored.width(), "the stored centres must have the columns asked for");
  for (const Range rows : chunks({0, stored.classes()}, stored.slab_rows())) {
    const std::vector<float> weights = stored.read(rows).weights;
    const int64_t centres = rows.size() * stored.sub_centres();
    std::vector<float> wanted(centres * columns);
    for (int64_t row = 0; row < centres; ++row) {
      std::copy_n(&weights[row * stored.width()], columns, &wanted[row * columns]);
    }
    take(rows, host_buffer(wanted, columns));
  }
  stored.verify();
}

}  // namespace throng
