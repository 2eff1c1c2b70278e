#include "eval/audit/dominant_centres.hpp"

#include <numeric>

namespace throng::audit {
namespace {

constexpr int64_t kClassesReadAtOnce = 64;

/// What comes before the names of the set's classes in a checkpoint that was trained on several sets.
std::string stored_prefix(const StoredNames& stored, const ImageSet& set) {
  const std::vector<StoredNames::Set>& sets = stored.sets();
  auto found = std::ranges::find(sets, set.packed->fingerprint, &StoredNames::Set::fingerprint);
  if (found == sets.end()) found = std::ranges::find(sets, set.name, &StoredNames::Set::name);
  return found == sets.end() ? "" : found->class_prefix;
}

/// Sorts the names of both sides together, so that each class of the set comes after its namesake in the checkpoint.
void sort_names(const TrainedClasses& trained, const EmbeddedSet& set, const Workspace& workspace,
                RoutedSorter& by_name) {
  const auto key_of = [](std::string_view name, bool is_stored) {
    const ContentHash hash = ContentHash::of(as_bytes(name));
    return SortKey{hash.low, hash.high, is_stored ? 0U : 1U};
  };
  const auto owner_of = [&](const SortKey& key) { return static_cast<int>(key[1] % workspace.ranks.size()); };
  std::string prefix;
  workspace.io.run("audit", [&] {
    const std::optional<StoredNames> stored = trained.stored_names({set.source.packed->folder.string()});
    if (!stored) return;
    prefix = stored_prefix(*stored, set.source);
    stored->for_each([&](int64_t label, std::string_view name) {
      const SortKey key = key_of(name, /*is_stored=*/true);
      if (owner_of(key) == workspace.ranks.rank()) by_name.arrived().add(key, {bytes_of(label)});
    });
  });
  workspace.in_step(set.classes.mine(), [&](Range labels) {
    for (int64_t label = labels.begin; label < labels.end; ++label) {
      const SortKey key = key_of(prefix + set.class_names[label], /*is_stored=*/false);
      by_name.send(owner_of(key), key, {bytes_of(label)});
    }
    by_name.exchange();
  });
}

struct Namesakes {
  int64_t label;
  int64_t stored_label;
};

Table<Namesakes> find_namesakes(const TrainedClasses& trained, const EmbeddedSet& set, const Workspace& workspace) {
  RoutedSorter by_name(workspace.ranks, workspace.memory.stage_bytes(), workspace.new_path());
  sort_names(trained, set, workspace, by_name);
  Table<Namesakes> pairs = workspace.new_table<Namesakes>();
  ContentHash stored_name;
  int64_t stored_label = -1;
  by_name.arrived().drain([&](const SortKey& key, Bytes record) {
    const auto label = take_front<int64_t>(record);
    const ContentHash name{key[0], key[1]};
    if (key[2] != 0) return pairs.push_back({label, name == stored_name ? stored_label : -1});
    stored_name = name;
    stored_label = label;
  });
  pairs.seal();
  return pairs;
}

}  // namespace

DominantCentres::DominantCentres(const TrainedClasses& trained, const EmbeddedSet& set, const Workspace& workspace)
    : trained_(trained), set_(set), io_(workspace.io), stored_labels_(workspace.new_table<int64_t>()) {
  const Table<Namesakes> pairs = find_namesakes(trained, set, workspace);
  RoutedSorter by_label(workspace.ranks, workspace.memory.stage_bytes(), workspace.new_path());
  workspace.in_step(pairs.mine(), [&](Range slab) {
    for (const auto& [label, stored_label] : pairs[slab]) {
      by_label.send(set.classes.writer_of(label), {static_cast<uint64_t>(label)}, {bytes_of(stored_label)});
    }
    by_label.exchange();
  });
  by_label.arrived().drain([&](const SortKey& /*key*/, Bytes record) {
    const auto stored_label = take_front<int64_t>(record);
    stored_labels_.push_back(stored_label);
    known_classes_ += stored_label >= 0;
  });
  stored_labels_.seal();
  known_classes_ = workspace.ranks.all_reduce(known_classes_, Reduction::kSum);
}

std::vector<float> DominantCentres::of(int64_t label, Range rows) const {
  const int64_t stored = stored_labels_[label];
  if (stored < 0 || rows.size() < 2) return {};
  const int64_t dimensions = trained_.dimensions();
  if (!held_.contains(stored)) {
    held_ = {stored, std::min(stored + kClassesReadAtOnce, trained_.classes())};
    io_.run("audit", [&] { centres_ = trained_.centres(held_); });
    for (size_t at = 0; at < centres_.size(); at += dimensions) normalise(std::span(centres_).subspan(at, dimensions));
  }
  std::vector<int64_t> votes(trained_.sub_centres());
  const auto centre = [&](int64_t index) {
    return centres_.begin() + ((stored - held_.begin) * std::ssize(votes) + index) * dimensions;
  };
  std::vector<double> cosines(votes.size());
  set_.embeddings.for_each(rows, [&](int64_t /*row*/, std::span<const float> embedding) {
    for (int64_t index = 0; index < std::ssize(votes); ++index) {
      cosines[index] = std::inner_product(embedding.begin(), embedding.end(), centre(index), 0.0);
    }
    ++votes[std::ranges::max_element(cosines) - cosines.begin()];
  });
  const int64_t dominant = std::ranges::max_element(votes) - votes.begin();
  return {centre(dominant), centre(dominant + 1)};
}

}  // namespace throng::audit
