// safetensors: the length of a JSON index, the index, and the tensors' bytes.
#pragma once

#include "formats/tensors/tensor_file.hpp"

namespace throng {

/// The format's own bound on its index.
constexpr uint64_t kSafetensorsIndexLimit = 100'000'000;

bool is_safetensors(std::string_view bytes);

TensorFile read_safetensors(const MappedFile& file);

/// Replaces `path` in one step.
void write_safetensors(const Path& path, const std::vector<NamedTensor>& tensors, const Metadata& metadata);

}  // namespace throng
