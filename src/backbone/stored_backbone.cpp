#include "backbone/stored_backbone.hpp"

#include <fmt/ranges.h>

#include "config/deck.hpp"
#include "core/error.hpp"

namespace throng {
namespace {

using Role = Entry::Role;

constexpr const char* kUpdates = "optimizer/updates";

std::string array_name(const Entry& entry) { return "backbone/" + entry.name; }

std::string array_name(const Entry& entry, const std::string& moment) {
  return fmt::format("optimizer/{}/{}", moment, entry.name);
}

void write_count(CheckpointWriter& writer, const std::string& name, const int64_t* count) {
  writer.write(name, DType::kInt64, {}, {0, count != nullptr ? 1 : 0},
               [&](Range /*rows*/, Buffer slab) { *slab.as<int64_t>() = *count; });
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

}  // namespace

void write_backbone(CheckpointWriter& writer, const Network& network, OptimizerKind kind, const Parameters* parameters,
                    const Optimiser* optimiser) {
  const bool writes = parameters != nullptr;
  const std::vector<std::string> moments = moment_names(kind);
  for (int index = 0; index < std::ssize(network.entries); ++index) {
    const Entry& entry = network.entries[index];
    if (entry.role == Role::kCounter) {
      write_count(writer, array_name(entry), writes ? &parameters->batches_tracked : nullptr);
      continue;
    }
    const auto write = [&](const std::string& name, const Buffer& part) {
      writer.write(name, DType::kFloat32, entry.shape, {0, writes ? entry.rows() : 0},
                   [&](Range rows, Buffer slab) { parameters->read(part, index, rows, slab); });
    };
    write(array_name(entry), writes ? parameters->value(index) : Buffer{});
    for (size_t moment = 0; entry.role == Role::kTrained && moment < moments.size(); ++moment) {
      write(array_name(entry, moments[moment]),
            writes ? parameters->part(optimiser->moments[moment], index) : Buffer{});
    }
  }
  write_count(writer, kUpdates, writes ? &optimiser->updates : nullptr);
}

void read_backbone(const CheckpointReader& checkpoint, OptimizerKind kind, Parameters& parameters,
                   Optimiser& optimiser) {
  const std::vector<std::string> moments = moment_names(kind);
  const std::vector<Entry>& entries = parameters.network().entries;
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
    for (size_t moment = 0; entry.role == Role::kTrained && moment < moments.size(); ++moment) {
      read(array_name(entry, moments[moment]), parameters.part(optimiser.moments[moment], index));
    }
  }
  optimiser.updates = read_count(checkpoint, kUpdates);
  parameters.refresh_narrowed();
}

Model read_stored_model(const CheckpointReader& checkpoint) {
  const Deck deck = parse_deck(checkpoint.header().at("deck").get<std::string>(), checkpoint.path().string());
  Model model{describe_network(deck.backbone, deck.data.size)};
  for (const Entry& entry : model.network.entries) {
    std::vector<float>& values = model.values.emplace_back();
    if (entry.role == Role::kCounter) {
      model.batches_tracked = read_count(checkpoint, array_name(entry));
      continue;
    }
    check_shape(checkpoint, array_name(entry), entry);
    values.resize(entry.size());
    checkpoint.read_whole(array_name(entry), host_buffer(values));
  }
  return model;
}

}  // namespace throng
