// For a weights file whose network Throng lacks: the throng-import command that would serve.
#pragma once

#include <string>

#include "formats/tensors/tensor_file.hpp"

namespace throng {

/// A sentence, and the command on a line of its own. Capitals in it stand for what the file does not show.
std::string import_hint(const TensorFile& file);

}  // namespace throng
