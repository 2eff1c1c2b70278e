// From the labels that the sources give to dense class ids, the same on every rank.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/pack/spool.hpp"

namespace throng::pack {

struct ClassOptions {
  bool apart = false;  ///< whether one name in two sources is two classes
  int64_t min_images = 1;
  double holdout = 0;  ///< the share of classes that go to output 1
  uint64_t seed = 0;
};

struct Classes {
  std::vector<Destination> destinations;  ///< by own class
  std::vector<StringTable> names;         ///< of each output, by label
  int64_t dropped_classes = 0;
  int64_t dropped_images = 0;
  int64_t merged = 0;  ///< classes that several sources share
};

class ClassTable {
 public:
  /// `arguments` is how many sources the command line names.
  ClassTable(const ClassOptions& options, int arguments);

  /// Counts an image, and returns this rank's own number for its class.
  int32_t add(int argument, std::string_view label, bool label_is_folder);

  /// Collective, and ends this table's use. Labels follow the names: whole numbers by value, then text by its bytes.
  /// Folders that all of the classes lie in are no part of their names.
  Classes finish(const Communicator& ranks);

 private:
  ClassOptions options_;
  int arguments_;
  std::unordered_map<std::string, int32_t> own_classes_;
  std::vector<int64_t> counts_;
};

}  // namespace throng::pack
