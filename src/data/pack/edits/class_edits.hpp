// What merges and drops of whole classes come to, in whatever order they are listed.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include "data/pack/manifest.hpp"

namespace throng::pack {

class ClassEdits {
 public:
  ClassEdits() = default;
  /// In a merge the first label joins the second. All classes that merges link become one, which keeps the label of a
  /// class that joins no other; in a cycle, or among several, the least label. A dropped class joins none, and takes
  /// with it all that join it, directly or through others.
  ClassEdits(const std::vector<std::pair<int32_t, int32_t>>& merges, const std::vector<int32_t>& drops);

  /// The label that a class's images get, or Assignment::kDropped.
  int32_t label_after(int32_t label) const;
  /// How many classes have become part of another that is kept.
  int64_t merged() const;

 private:
  std::unordered_map<int32_t, int32_t> changed_;  ///< label_after(), where it is another
};

}  // namespace throng::pack
