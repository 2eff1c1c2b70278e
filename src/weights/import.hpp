// A model from a file of PyTorch's or of safetensors.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tower/native/network.hpp"
#include "weights/model_file.hpp"

namespace throng {

/// Every entry comes from the file, or the InputError lists those at fault. Logs what was recognised.
Model import_model(const Path& path, const ModelOptions& options);

/// The network that import_model() would return, without reading its weights or logging.
Network import_network(const Path& path, const ModelOptions& options);

/// How some tensors differ from a tower's entries, each as a name with its shapes. Counters are not compared.
struct Mismatch {
  std::vector<std::string> missing;
  std::vector<std::string> misshapen;
  std::vector<std::string> unexpected;

  Mismatch(const std::vector<Entry>& entries, std::map<std::string, std::vector<int64_t>> shapes);

  bool empty() const { return missing.empty() && misshapen.empty() && unexpected.empty(); }
  /// Indented lines, each after a newline. A long list is cut short, with its count.
  std::string lines() const;
};

}  // namespace throng
