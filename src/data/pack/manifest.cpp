#include "data/pack/manifest.hpp"

#include <algorithm>
#include <utility>

namespace throng::pack {

void ManifestBuilder::add(Position position, const std::string& class_key, std::string_view name, int64_t stored_row) {
  ++stretch_of(position).images;
  const auto [known, is_new] = class_numbers_.try_emplace(class_key, static_cast<int32_t>(class_numbers_.size()));
  if (is_new) manifest_.class_keys.push_back(class_key);
  manifest_.classes.push_back(known->second);
  manifest_.names.push_back(name);
  manifest_.stored_rows.push_back(stored_row);
}

Manifest ManifestBuilder::take() {
  class_numbers_.clear();
  return std::exchange(manifest_, {});
}

Manifest::Stretch& ManifestBuilder::stretch_of(Position position) {
  std::vector<Manifest::Stretch>& all = manifest_.stretches;
  if (all.empty() || all.back().first.source != position.source || all.back().first.piece != position.piece) {
    all.push_back({position});
  }
  return all.back();
}

int64_t count_dropped(const Assignments& assignments, const Communicator& ranks) {
  int64_t dropped = 0;
  for (const std::vector<Assignment>& images : assignments) {
    dropped += std::ranges::count(images, false, &Assignment::is_kept);
  }
  return ranks.all_reduce(dropped, Reduction::kSum);
}

}  // namespace throng::pack
