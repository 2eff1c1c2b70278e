#include "run/classes/name_matching.hpp"

#include <algorithm>
#include <numeric>

#include "objective/class_rows.hpp"

namespace throng {
namespace {

constexpr size_t kDroppedNamesShown = 5;

/// A stored name that begins with `was` is now the same name beginning with `now`.
struct Renaming {
  std::string was;
  std::string now;
  bool operator==(const Renaming&) const = default;
};

std::vector<Renaming> renamings_of(const std::vector<StoredNames::Set>& before, const TrainingSet& set) {
  std::vector<Renaming> renamings;
  const auto add = [&](const Renaming& renaming) {
    if (std::ranges::find(renamings, renaming) == renamings.end()) renamings.push_back(renaming);
  };
  const auto fingerprint_of = [](const TrainingSet::Part& part) { return part.dataset.fingerprint; };
  const bool was_apart = !before.front().class_prefix.empty();
  for (const TrainingSet::Part& part : set.parts) {
    const auto same_contents = std::ranges::find(before, fingerprint_of(part), &StoredNames::Set::fingerprint);
    const auto namesake = std::ranges::find(before, part.name, &StoredNames::Set::name);
    if (!was_apart && part.class_prefix.empty()) {
      add({"", ""});
    } else if (same_contents != before.end()) {
      add({same_contents->class_prefix, part.class_prefix});
    } else if (namesake != before.end() &&
               std::ranges::find(set.parts, namesake->fingerprint, fingerprint_of) == set.parts.end()) {
      add({namesake->class_prefix, part.class_prefix});
    }
  }
  return renamings;
}

}  // namespace

MatchedNames match_names(const OwnNames& own, const TrainingSet& set, const StoredNames& stored, int64_t stored_classes,
                         const Communicator& world) {
  MatchedNames matched{.stored_rows = std::vector<int32_t>(own.size(), kNewClass)};
  std::vector<uint8_t> is_taken(stored_classes);
  world.agree([&] {
    if (own.size() == 0) return;
    const auto name_at = [&](int32_t row) { return own[row]; };
    std::vector<int32_t> by_name(own.size());
    std::iota(by_name.begin(), by_name.end(), 0);
    std::ranges::sort(by_name, {}, name_at);
    const std::vector<Renaming> renamings = renamings_of(stored.sets(), set);
    std::string renamed;
    stored.for_each([&](int64_t stored_row, std::string_view name) {
      for (const Renaming& renaming : renamings) {
        if (!name.starts_with(renaming.was)) continue;
        renamed.assign(renaming.now).append(name.substr(renaming.was.size()));
        for (const int32_t row : std::ranges::equal_range(by_name, std::string_view(renamed), {}, name_at)) {
          if (matched.stored_rows[row] != kNewClass) continue;  // where namesakes are merged, the first one counts
          matched.stored_rows[row] = static_cast<int32_t>(stored_row);
          is_taken[stored_row] = 1;
        }
      }
    });
  });
  world.all_reduce(host_buffer(is_taken), Reduction::kMax);
  matched.kept =
      world.all_reduce<int64_t>(own.size() - std::ranges::count(matched.stored_rows, kNewClass), Reduction::kSum);
  matched.dropped = std::ranges::count(is_taken, 0);
  world.agree_on_root([&] {
    if (matched.dropped == 0) return;
    stored.for_each([&](int64_t stored_row, std::string_view name) {
      if (is_taken[stored_row] == 0 && matched.first_dropped.size() < kDroppedNamesShown)
        matched.first_dropped.emplace_back(name);
    });
  });
  return matched;
}

}  // namespace throng
