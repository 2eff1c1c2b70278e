#include "tower/tower_checkpoint.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.hpp"

namespace throng {
namespace {

using Role = Entry::Role;

constexpr const char* kUpdates = "optimizer/updates";
constexpr const char* kDefinition = "backbone_definition";
constexpr const char* kLateStarts = "late_starts";
constexpr const char* kTrainedGroup = "backbone/";
constexpr const char* kAverageGroup = "backbone_average/";

std::string array_name(const Entry& entry) { return kTrainedGroup + entry.name; }

std::string array_name(const Entry& entry, const std::string& moment) {
  return fmt::format("optimizer/{}/{}", moment, entry.name);
}

/// The arrays in the file's order, with no rows given to a rank yet. Without a state they cannot be filled.
std::vector<StoredArray> stored_arrays(const TowerSpec& tower, const Deck& deck, const TowerState& state) {
  const Parameters* parameters = state.parameters;
  const Optimiser* optimiser = state.optimiser;
  const std::vector<Entry>& entries = tower.entries;
  std::vector<StoredArray> arrays;
  const bool has_state = parameters != nullptr;
  const auto add_count = [&](const std::string& name, int64_t count) {
    arrays.push_back(
        {name, DType::kInt64, {}, {}, [count](Range /*rows*/, Buffer slab) { *slab.as<int64_t>() = count; }});
  };
  const auto add_values = [&](const std::string& name, const Entry& entry, const Buffer& part) {
    // Training waits only for the copy. A background write rearranges it later.
    const auto fill = [part](Range rows, Buffer slab) { copy(part.slice(rows), slab); };
    const auto rearrange = [pixels = entry.pixels](const Buffer& slab) { to_pytorch_order(slab, pixels); };
    arrays.push_back({name, DType::kFloat32, entry.shape, {}, fill, rearrange});
  };
  const std::vector<std::string> moments = moment_names(deck.optimizer.kind);
  for (int index = 0; index < std::ssize(entries); ++index) {
    const Entry& entry = entries[index];
    if (entry.role == Role::kCounter) {
      add_count(array_name(entry), has_state ? parameters->batches_tracked : 0);
      continue;
    }
    const Buffer value = has_state ? parameters->value(index) : Buffer{};
    add_values(array_name(entry), entry, value);
    if (deck.train.ema > 0) {
      add_values(kAverageGroup + entry.name, entry,
                 has_state && state.average->has_begun ? state.average->value(index) : value);
    }
    for (size_t moment = 0; entry.role == Role::kTrained && moment < moments.size(); ++moment) {
      add_values(array_name(entry, moments[moment]), entry,
                 has_state ? parameters->part(optimiser->moments[moment], index) : Buffer{});
    }
  }
  add_count(kUpdates, has_state ? optimiser->updates : 0);
  if (const std::string_view bytes = tower.definition; !bytes.empty()) {
    const auto fill = [bytes](Range rows, Buffer slab) { bytes.copy(slab.as<char>(), rows.size(), rows.begin); };
    arrays.push_back({kDefinition, DType::kUInt8, {std::ssize(bytes)}, {}, fill});
  }
  return arrays;
}

int64_t bytes_of(const std::vector<StoredArray>& arrays) {
  int64_t bytes = 0;
  for (const StoredArray& array : arrays) bytes += array.rows() * array.row_bytes();
  return bytes;
}

int64_t read_count(const CheckpointReader& checkpoint, const std::string& name) {
  int64_t count = 0;
  checkpoint.read_whole(name, host_buffer(std::span(&count, 1)));
  return count;
}

void check_shape(const CheckpointReader& checkpoint, const std::string& name, const Entry& entry) {
  if (checkpoint.type(name) != DType::kFloat32 || checkpoint.shape(name) != entry.shape) {
    throw InputError("\"{}\" in {} has the shape {}, and this network's is {} in fp32. It belongs to another recipe.",
                     name, checkpoint.path().string(), checkpoint.shape(name), entry.shape);
  }
}

/// A trained entry has the moments of one optimiser or another.
bool was_locked(const CheckpointReader& checkpoint, const Entry& entry) {
  return std::ranges::none_of(std::array{OptimizerKind::kSgd, OptimizerKind::kAdamW}, [&](OptimizerKind kind) {
    return checkpoint.has(array_name(entry, moment_names(kind).front()));
  });
}

Weights read_group(const CheckpointReader& checkpoint, const char* group, const std::vector<Entry>& entries) {
  Weights weights;
  for (const Entry& entry : entries) {
    std::vector<float>& values = weights.values.emplace_back();
    if (entry.role == Role::kCounter) {
      weights.batches_tracked = read_count(checkpoint, array_name(entry));
      continue;
    }
    check_shape(checkpoint, group + entry.name, entry);
    values.resize(entry.size());
    checkpoint.read_whole(group + entry.name, host_buffer(values));
  }
  return weights;
}

}  // namespace

void save_tower(CheckpointWriter& writer, nlohmann::json& header, const TowerSpec& tower, const Deck& deck, int ranks,
                const TowerState& state) {
  const bool has_state = state.parameters != nullptr;
  for (size_t index = 0; has_state && index < tower.entries.size(); ++index) {
    const int64_t start = state.optimiser->late_starts()[index];
    if (start > 0) header[kLateStarts][tower.entries[index].name] = start;
  }
  std::vector<StoredArray> arrays = stored_arrays(tower, deck, state);
  // With the arrays laid end to end, a rank gives the rows that begin within its share of the bytes. The backbone's
  // ranks are the world's first.
  const Range share = has_state ? Partition(bytes_of(arrays), ranks)[writer.ranks().rank()] : Range{};
  int64_t start = 0;
  for (StoredArray& array : arrays) {
    const int64_t bytes = array.rows() * array.row_bytes();
    const auto row_at = [&](int64_t byte) {
      return ceil_div(std::clamp<int64_t>(byte - start, 0, bytes), array.row_bytes());
    };
    array.mine = {row_at(share.begin), row_at(share.end)};
    start += bytes;
    writer.add(std::move(array));
  }
}

int64_t stored_tower_bytes(const TowerSpec& tower, const Deck& deck) {
  return bytes_of(stored_arrays(tower, deck, {}));
}

void restore_tower(const CheckpointReader& checkpoint, OptimizerKind kind, const TowerState& state) {
  Parameters& parameters = *state.parameters;
  Optimiser& optimiser = *state.optimiser;
  const std::vector<std::string> moments = moment_names(kind);
  const std::vector<Entry>& entries = parameters.entries();
  const bool reads_average = state.average != nullptr && has_averaged_weights(checkpoint);
  const nlohmann::json stored_starts = checkpoint.header().value(kLateStarts, nlohmann::json::object());
  std::vector<int64_t> late_starts(entries.size());
  optimiser.updates = read_count(checkpoint, kUpdates);
  for (const Array& moment : optimiser.moments) fill(moment, 0);  // a damaged checkpoint may have been read before
  for (int index = 0; index < std::ssize(entries); ++index) {
    const Entry& entry = entries[index];
    if (entry.role == Role::kCounter) {
      parameters.batches_tracked = read_count(checkpoint, array_name(entry));
      continue;
    }
    const auto read = [&](const std::string& name, const Buffer& part) {
      check_shape(checkpoint, name, entry);
      checkpoint.verify(name, checkpoint.read(name, {0, entry.rows()}, [&](Range rows, Buffer slab) {
        parameters.write(part, index, rows, slab);
      }));
    };
    read(array_name(entry), parameters.value(index));
    if (reads_average) read(kAverageGroup + entry.name, state.average->value(index));
    if (entry.role != Role::kTrained) continue;
    if (was_locked(checkpoint, entry)) {
      late_starts[index] = optimiser.updates;
      continue;
    }
    late_starts[index] = stored_starts.value(entry.name, int64_t{0});
    for (size_t moment = 0; moment < moments.size(); ++moment) {
      read(array_name(entry, moments[moment]), parameters.part(optimiser.moments[moment], index));
    }
  }
  optimiser.set_late_starts(std::move(late_starts));
  if (state.average != nullptr) state.average->has_begun = reads_average;
  parameters.refresh_narrowed();
}

std::string stored_definition(const CheckpointReader& checkpoint) {
  if (!checkpoint.has(kDefinition)) return {};
  std::string bytes(checkpoint.shape(kDefinition).at(0), '\0');
  checkpoint.read_whole(kDefinition, host_buffer(std::span(bytes)));
  return bytes;
}

Weights read_stored_weights(const CheckpointReader& checkpoint, const std::vector<Entry>& entries) {
  return read_group(checkpoint, kTrainedGroup, entries);
}

bool has_averaged_weights(const CheckpointReader& checkpoint) {
  return std::ranges::any_of(checkpoint.names(),
                             [](const std::string& name) { return name.starts_with(kAverageGroup); });
}

Weights read_averaged_weights(const CheckpointReader& checkpoint, const std::vector<Entry>& entries) {
  return read_group(checkpoint, kAverageGroup, entries);
}

}  // namespace throng
