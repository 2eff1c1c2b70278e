// `pack --keep-classes`: a file with the name of a class on each line.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/pack/edits/edits.hpp"

namespace throng::pack {

class ClassList {
 public:
  /// Collective. Rank 0 reads the file, once, so it may be a pipe.
  ClassList(const std::string& path, const Communicator& ranks);

  /// On rank 0: a hash of the names.
  uint64_t digest() const { return digest_; }
  /// Collective. The labels that the listed classes have after `edits`, in ascending order. Refuses a line that names
  /// no class, unless it is a header such as "class".
  std::vector<int32_t> labels(const ClassNames& names, const Lookup& lookup, const ClassEdits& edits);

 private:
  const Communicator& ranks_;
  uint64_t digest_ = 0;
  TypedFiles files_;
  ClassMentions lines_;
};

}  // namespace throng::pack
