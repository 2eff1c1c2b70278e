// `pack --labels`: gives each image the class of its row in an HDF5 file, such as `throng cluster` writes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/pack/class_names.hpp"
#include "data/pack/manifest.hpp"

namespace throng::pack {

/// Each rank holds its share of the rows, in 12 bytes each.
class ClusterLabels {
 public:
  /// Collective.
  ClusterLabels(Path path, const Communicator& ranks);

  /// It changes when the file is written.
  uint64_t digest() const { return digest_; }
  bool has_names() const { return has_names_; }

  /// Collective. Sets the labels of images whose rows count through the sources' `rows`, and drops those whose label is
  /// -1. Returns the clusters' names. Refuses a file whose number of rows or whose names are not the sources'.
  ClassNames apply(const Manifests& manifests, int64_t rows, Assignments& assignments) const;

 private:
  void read();
  void refuse_other_names(int64_t row, const std::string& name, int64_t count) const;

  Path path_;
  const Communicator& ranks_;
  int64_t rows_ = 0;
  int64_t clusters_ = 0;
  bool has_names_ = false;
  uint64_t digest_ = 0;
  std::vector<int32_t> labels_;        ///< [own rows]
  std::vector<uint64_t> name_hashes_;  ///< [own rows], if the file has names
};

}  // namespace throng::pack
