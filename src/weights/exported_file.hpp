// The files of an exported tower: reading a .pt2, and writing trained weights back for PyTorch.
#pragma once

#include <string>

#include "formats/tensors/tensor_file.hpp"
#include "weights/model_file.hpp"

namespace throng {

/// By its content.
bool is_exported_file(const Path& path);

/// The TowerSpec::definition of the model in a .pt2. With `pooled`, it ends before its last linear layer, if it has
/// one.
std::string read_definition(const Path& path, bool pooled);

/// Logs what the file is, and how it takes pictures.
Model read_exported_file(const Path& path, const ModelOptions& options);

/// The same in two steps, of which the second holds only a slab of the weights on the host at a time.
std::shared_ptr<const TowerSpec> read_exported_spec(const Path& path, const ModelOptions& options);
void load_exported_weights(const Path& path, Parameters& parameters);

bool is_exported(const TowerSpec& tower);

/// Its modes, its blocks and its weights, as lines for `inspect`.
std::string describe_exported(const TowerSpec& tower);

/// Writes a .pt2 with both modes, the model's weights, and the way in which it now takes pictures.
void write_exported_file(const Model& model, const Path& path);

/// The projection that throng-import adds has no place in the original class, so it gets a file of its own.
enum class StateDictPart { kOriginal, kProjection };

bool has_projection(const TowerSpec& tower);

/// Calls `write` with a part of the whole state dict, which has tied weights under all their names, and the tensors
/// that training does not hold.
void write_exported_state_dict(const Model& model, StateDictPart part,
                               const std::function<void(const std::vector<NamedTensor>&)>& write);

}  // namespace throng
