// Finds the files that a list names: by their paths, or by their names alone anywhere under the root.
#pragma once

#include <string>
#include <unordered_map>
#include <utility>

#include "core/files.hpp"
#include "data/pack/sources/source.hpp"

namespace throng::pack {

class ListedImages {
 public:
  explicit ListedImages(Path root) : root_(std::move(root)) {}

  /// Lists all images under the root. From now on a name without a folder, with or without its extension, stands for
  /// the image that has it.
  void index_by_name();
  bool is_indexed() const { return !by_stem_.empty(); }

  std::string relative_name(const std::string& name) const;
  /// A path with a folder may leave out its extension.
  Path path_of(const std::string& name) const;
  bool exists(const std::string& name) const;
  bool is_ambiguous(const std::string& name) const;

  /// Fills in the image that a list names in `line`, and any label from a file beside it; or else the sample's problem.
  void read(const std::string& name, int64_t line, const ReadRequest& request, RawSample& sample) const;

 private:
  struct Found {
    std::string relative_name;
    bool has_namesake = false;
  };

  const Found* find(const std::string& name) const;

  Path root_;
  std::unordered_map<std::string, Found> by_stem_;
};

}  // namespace throng::pack
