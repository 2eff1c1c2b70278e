// Which network a weights file holds, from the names and shapes of its tensors.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/tensors/tensor_file.hpp"
#include "tower/native/network.hpp"
#include "weights/model_file.hpp"

namespace throng {

/// A file's tensors under one prefix, by their names without it.
using StateDict = std::map<std::string, const StoredTensor*>;

struct Recognised {
  Network network;  ///< the nearest one: whether all entries fit it is not yet known
  StateDict entries;
  bool lacks_size = false;         ///< no square fits, and nothing says which other size is the network's
  std::vector<std::string> notes;  ///< what was assumed or passed over, for the user
  std::vector<std::string> warnings;
};

/// Throws an InputError if it holds no network that Throng knows, or if `options` contradict its metadata.
Recognised recognise(const TensorFile& file, const ModelOptions& options);

}  // namespace throng
