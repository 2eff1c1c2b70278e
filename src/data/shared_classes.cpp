#include "data/shared_classes.hpp"

#include <xxhash.h>

#include <algorithm>
#include <compare>
#include <limits>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"

namespace throng {
namespace {

/// The names are read once for each so many of them, up to kMostNamePasses times. That takes 12 MiB, or 3 bytes a
/// class.
constexpr int64_t kNamesInPass = 1 << 19;
constexpr int64_t kMostNamePasses = 8;

struct HashedName {
  std::pair<uint64_t, uint64_t> hash;  ///< 128 bits, so that no two names of billions have the same
  int32_t set;
  int32_t place;  ///< among the classes of all sets

  auto operator<=>(const HashedName&) const = default;
};

/// The names whose hash leaves the remainder `pass`, sorted, so that namesakes follow each other in the sets' order.
std::vector<HashedName> hashed_names(std::span<const DatasetInfo* const> sets, int64_t names, int64_t pass,
                                     int64_t passes) {
  std::vector<HashedName> found;
  found.reserve(names);  // pages that are never touched cost no memory
  int32_t place = 0;
  for (int32_t set = 0; set < std::ssize(sets); ++set) {
    visit_class_names(sets[set]->folder, {0, sets[set]->classes}, [&](int64_t /*label*/, std::string_view name) {
      const XXH128_hash_t hash = XXH3_128bits(name.data(), name.size());
      if (std::cmp_equal(hash.low64 % passes, pass)) found.push_back({{hash.high64, hash.low64}, set, place});
      ++place;
    });
    beat();
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace

std::vector<int32_t> merge_classes_by_name(std::span<const DatasetInfo* const> sets) {
  int64_t names = 0;
  for (const DatasetInfo* set : sets) names += set->classes;
  if (names > std::numeric_limits<int32_t>::max()) {
    throw InputError("the data sets have {} classes together, which is more than a label can count. Train on fewer.",
                     names);
  }
  // First each class that an earlier set has gets the place of that namesake.
  constexpr int32_t kNew = -1;
  std::vector<int32_t> labels(names, kNew);
  const int64_t passes = std::min(ceil_div(names, kNamesInPass), kMostNamePasses);
  for (int64_t pass = 0; pass < passes; ++pass) {
    const HashedName* first = nullptr;
    for (const HashedName& name : hashed_names(sets, names, pass, passes)) {
      if (first == nullptr || first->hash != name.hash) first = &name;
      if (first->set != name.set) labels[name.place] = first->place;
    }
  }
  int32_t next_label = 0;
  for (int32_t& label : labels) label = label == kNew ? next_label++ : labels[label];
  return labels;
}

bool may_be_serial_number(std::string_view name) {
  if (name.find_first_not_of("0123456789 _-+.,:/#") == std::string_view::npos) return true;
  const std::string_view digits = name.substr(name.find_last_not_of("0123456789") + 1);
  const std::string_view value = digits.substr(std::min(digits.find_first_not_of('0'), digits.size()));
  return !digits.empty() && (value.empty() || value == "1");
}

}  // namespace throng
