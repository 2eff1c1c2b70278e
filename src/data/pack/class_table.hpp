// Turns the sources' labels into class numbers from 0. No rank holds more than its share of the classes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/pack/class_names.hpp"
#include "data/pack/manifest.hpp"
#include "data/pack/pack.hpp"

namespace throng::pack {

/// How the labels of a job's sources become classes.
class ClassNaming {
 public:
  /// `sources` must outlive it.
  ClassNaming(const Options& options, const std::vector<Source>& sources);

  /// The string by which a Manifest knows the label of a sample of source number `source`.
  std::string key_of(int64_t source, const RawSample& sample) const;

  /// Whether names start with their argument's number, as in "2:alice".
  bool is_apart() const { return is_apart_; }
  /// Whether some names come from a packed set, and so have lost their wrapping folders already.
  bool has_stored_names() const { return has_stored_names_; }
  /// Whether all come from one packed set, whose order they keep.
  bool keeps_stored_order() const { return has_stored_names_ && sources_.size() == 1; }

 private:
  const std::vector<Source>& sources_;
  bool is_apart_;
  bool tells_arguments_apart_;
  bool has_stored_names_;
};

struct FoundClasses {
  ClassNames names;
  int64_t shared = 0;  ///< how many classes several sources share
  /// The name of one of those that may be a serial number, which sources have in common by chance; or empty.
  std::string doubtful_name;
};

/// Collective. Sets each image's label. Classes are numbered in the order of their names: whole numbers by value, then
/// text by its bytes. Parent folders that all classes have in common are left out of the names.
FoundClasses number_classes(const Manifests& manifests, const ClassNaming& naming, Assignments& assignments,
                            const Communicator& ranks);

}  // namespace throng::pack
