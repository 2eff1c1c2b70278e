// Turns the sources' labels into class numbers from 0. No rank holds more than its share of the classes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/pack/overview.hpp"
#include "data/pack/shuffle.hpp"

namespace throng::pack {

struct ClassOptions {
  bool apart = false;  ///< whether one name in two sources is two classes
  int64_t min_images = 1;
  double holdout = 0;  ///< the fraction of the classes that go to the held-out data set, which is output 1
  uint64_t seed = 0;
};

/// The string by which the spool knows a label of one source: number `argument` of the command line's `arguments`.
std::string class_key(const ClassOptions& options, int arguments, int argument, std::string_view label,
                      bool label_is_folder);

struct Classes {
  /// [outputs] This rank's part of each output's class names. Labels count through the parts in rank order.
  std::vector<StringTable> own_names;
  std::vector<int64_t> counts;  ///< [outputs] the number of classes; this and what follows are totals of all ranks
  int64_t dropped_classes = 0;
  int64_t dropped_images = 0;
  int64_t merged = 0;  ///< classes that several sources share
  Spread spread;       ///< of the classes that are kept
};

/// A class key's hash picks the rank that owns it. That rank counts the key's images, and later tells others their
/// destination. The keys are numbered by sorting them across the ranks.
class ClassTable {
 public:
  /// Calls its argument with each of this rank's manifests, equally often on all ranks.
  using Manifests = std::function<void(const std::function<void(const Manifest&)>&)>;

  /// Collective. Classes are numbered in the order of their names: whole numbers by value, then text by its bytes.
  /// Parent folders that all classes have in common are left out of the names.
  ClassTable(const Manifests& manifests, const ClassOptions& options, int arguments, const Communicator& ranks);

  const Classes& classes() const { return classes_; }
  /// Collective.
  std::vector<Destination> destinations(const StringTable& class_keys) const;

 private:
  struct Entry {
    int64_t images = 0;
    Destination destination;
  };

  void count(const Manifest& manifest);
  int64_t owner(std::string_view key) const;

  const Communicator& ranks_;
  std::unordered_map<std::string, Entry> entries_;  ///< by class key, for the keys that this rank owns
  Classes classes_;
};

}  // namespace throng::pack
