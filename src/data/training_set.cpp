#include "data/training_set.hpp"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "config/deck.hpp"
#include "core/error.hpp"
#include "data/pack/sources/labels.hpp"
#include "data/shared_classes.hpp"

namespace throng {
namespace {

using Parts = std::vector<TrainingSet::Part>;

/// The largest of data.weights becomes this. It has many divisors, so that ratios such as 1 : 3 and 0.3 : 0.7 are
/// exact.
constexpr double kWholeWeight = 720720e6;

/// The last `count` names in a folder's path. Links are not followed, so a link can keep a set's name when it moves.
std::string end_of_path(const Path& folder, size_t count) {
  std::vector<std::string> names;
  for (const Path& name : std::filesystem::absolute(folder).lexically_normal().relative_path()) {
    if (!name.empty()) names.push_back(name.string());
  }
  return fmt::format("{}", fmt::join(std::span(names).last(std::min(count, names.size())), "/"));
}

/// No name depends on the order of the list. Otherwise another order would give one set's centres to another.
void name_parts(Parts& parts) {
  for (TrainingSet::Part& part : parts) {
    for (size_t count = 1;; ++count) {
      const std::string name = end_of_path(part.dataset.folder, count);
      if (std::exchange(part.name, name) == name) break;  // the path has no more names
      const auto ends_alike = [&](const auto& other) { return end_of_path(other.dataset.folder, count) == name; };
      if (std::ranges::count_if(parts, ends_alike) == 1) break;
    }
  }
}

void refuse_repeated_sets(const Deck& deck, const Parts& parts) {
  for (size_t later = 0; later < parts.size(); ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier) {
      if (parts[earlier].dataset.fingerprint != parts[later].dataset.fingerprint) continue;
      deck.refuse("data.train", fmt::format("has one data set twice, as {} and as {}. List it once; data.weights draws "
                                            "it more often.",
                                            deck.data.train[earlier], deck.data.train[later]));
    }
  }
}

/// Beside other sets, its one class would pass unnoticed, and the head would learn that all its images are alike.
void refuse_unlabelled_sets(const Deck& deck, const Parts& parts) {
  for (const TrainingSet::Part& part : parts) {
    if (part.weight == 0 || part.dataset.classes > 1) continue;
    if (read_class_names(part.dataset.folder)[0] != pack::kUnlabelled) continue;
    deck.refuse("data.train",
                fmt::format("has {}, whose images have no labels, so a head would take them all for one class. Leave "
                            "it out, or set objective = \"distil\" with distil.loss = \"feature\".",
                            part.dataset.folder.string()));
  }
}

int64_t weight_of(const Deck& deck, size_t index, const DatasetInfo& dataset) {
  const std::vector<double>& weights = deck.data.weights;
  return weights.empty() ? dataset.images : std::llround(weights[index] / std::ranges::max(weights) * kWholeWeight);
}

/// Collective. Fills in each part's new_labels and label_map.
void number_classes(Parts& parts, bool merges, const Communicator& ranks) {
  std::vector<int32_t> all_labels;  // on rank 0
  if (merges) {
    std::vector<const DatasetInfo*> sets;
    for (const TrainingSet::Part& part : parts) sets.push_back(&part.dataset);
    ranks.agree_on_root([&] { all_labels = merge_classes_by_name(sets); });
  }
  int64_t classes = 0;
  int64_t place = 0;
  for (TrainingSet::Part& part : parts) {
    int64_t new_classes = part.dataset.classes;
    if (merges && classes > 0) {
      std::vector<int32_t> labels(part.dataset.classes);
      if (ranks.is_root()) std::copy_n(all_labels.begin() + place, labels.size(), labels.begin());
      ranks.broadcast(host_buffer(labels));
      new_classes = std::ranges::count_if(labels, [&](int32_t label) { return label >= classes; });
      if (new_classes < part.dataset.classes) {
        part.label_map = std::make_shared<const std::vector<int32_t>>(std::move(labels));
      }
    }
    part.new_labels = {classes, classes + new_classes};
    classes += new_classes;
    place += part.dataset.classes;
  }
}

void refuse_doubtful_merges(const Deck& deck, const Parts& parts) {
  for (const TrainingSet::Part& part : parts) {
    if (part.merged_classes() == 0) continue;
    visit_class_names(part.dataset.folder, {0, part.dataset.classes}, [&](int64_t own_label, std::string_view name) {
      const int64_t label = part.label_of(own_label);
      if (part.new_labels.contains(label) || !may_be_serial_number(name)) return;
      const auto& first = *std::ranges::find_if(parts, [&](const auto& one) { return one.new_labels.contains(label); });
      deck.refuse("data.shared_names",
                  fmt::format("cannot tell whether \"{}\" is the same class in {} and in {}, since each set may have "
                              "numbered its own. If one name is one class, set data.shared_names=merge. If the sets "
                              "have different classes, set data.shared_names=apart.",
                              name, first.dataset.folder.string(), part.dataset.folder.string()));
    });
  }
}

std::string fingerprint_of_parts(const Parts& parts) {
  if (parts.size() == 1) return parts[0].dataset.fingerprint;
  uint64_t hash = 0;
  for (const TrainingSet::Part& part : parts) {
    const std::string facts = fmt::format("{} {}", part.dataset.fingerprint, part.weight);
    hash = XXH3_64bits_withSeed(facts.data(), facts.size(), hash);
    if (!part.label_map) continue;
    hash = XXH3_64bits_withSeed(part.label_map->data(), part.label_map->size() * sizeof(int32_t), hash);
  }
  return fmt::format("{:016x}", hash);
}

/// The part's own labels from that of the first of `labels` to that of the last. All `labels` are among its new ones.
Range own_labels_around(const TrainingSet::Part& part, Range labels) {
  if (!part.label_map) return labels.shifted(-part.new_labels.begin);
  const std::vector<int32_t>& map = *part.label_map;
  return {std::ranges::find(map, labels.begin) - map.begin(), std::ranges::find(map, labels.end - 1) - map.begin() + 1};
}

void refuse_sets_without_captions(const Deck& deck, const std::vector<TrainingSet::Part>& parts) {
  for (const TrainingSet::Part& part : parts) {
    if (part.dataset.has_captions) continue;
    deck.refuse("objective", fmt::format("needs captions, and {} has none. Pack its source again with --captions.",
                                         part.dataset.folder.string()));
  }
}

}  // namespace

double TrainingSet::share_of(const Part& part) const {
  int64_t total = 0;
  for (const Part& one : parts) total += one.weight;
  return static_cast<double>(part.weight) / static_cast<double>(total);
}

double TrainingSet::passes_of(const Part& part) const {
  return share_of(part) * static_cast<double>(images) / static_cast<double>(part.dataset.images);
}

int64_t TrainingSet::epoch_bytes() const {
  int64_t bytes = 0;
  for (const Part& part : parts) {
    bytes += std::llround(passes_of(part) * static_cast<double>(part.dataset.blocks.first_byte.back()));
  }
  return bytes;
}

int64_t TrainingSet::label_map_bytes() const {
  int64_t bytes = 0;
  for (const Part& part : parts) bytes += part.label_map ? part.dataset.classes * int64_t{sizeof(int32_t)} : 0;
  return bytes;
}

TrainingSet open_training_set(const Deck& deck, const Communicator& ranks) {
  const std::vector<std::string>& folders = deck.data.train;
  ranks.agree([&] {
    for (const std::string& folder : folders) {
      if (std::filesystem::exists(folder)) continue;
      deck.refuse(
          "data.train",
          fmt::format("{}does not exist. Write it with `throng pack SOURCE{} --out FOLDER`, or correct the path.{}",
                      folders.size() > 1 ? fmt::format("has {}, which ", folder) : "",
                      deck.is_contrastive() ? " --captions" : "",
                      folder.find(',') != std::string::npos ? " Several sets are written [A, B]." : ""));
    }
  });
  TrainingSet set;
  for (size_t index = 0; index < folders.size(); ++index) {
    TrainingSet::Part& part = set.parts.emplace_back();
    part.dataset = open_dataset(folders[index], ranks);
    part.weight = weight_of(deck, index, part.dataset);
    if (part.weight > 0) set.images += part.dataset.images;
  }
  const bool are_several = folders.size() > 1;
  ranks.agree_on_root([&] {
    refuse_repeated_sets(deck, set.parts);
    if (deck.is_contrastive()) refuse_sets_without_captions(deck, set.parts);
    for (const std::string& folder : folders) check_class_names(folder);
    if (are_several && deck.has_head()) refuse_unlabelled_sets(deck, set.parts);
    name_parts(set.parts);
  });
  const bool keeps_apart = deck.data.shared_names == SharedNames::kApart;
  for (TrainingSet::Part& part : set.parts) {
    part.name = ranks.broadcast(part.name);
    if (keeps_apart) part.class_prefix = part.name + "/";
  }
  number_classes(set.parts, are_several && !keeps_apart, ranks);
  if (deck.data.shared_names == SharedNames::kAuto && deck.has_head()) {
    ranks.agree_on_root([&] { refuse_doubtful_merges(deck, set.parts); });
  }
  set.classes = set.parts.back().new_labels.end;
  set.fingerprint = fingerprint_of_parts(set.parts);
  return set;
}

TrainingSet training_set_of(DatasetInfo dataset) {
  TrainingSet set{.images = dataset.images, .classes = dataset.classes, .fingerprint = dataset.fingerprint};
  set.parts.push_back({.dataset = std::move(dataset), .new_labels = {0, set.classes}});
  if (!set.parts[0].dataset.folder.empty()) name_parts(set.parts);
  return set;
}

std::string describe_parts(const TrainingSet& set) {
  std::vector<std::string> sets;
  int64_t merged = 0;
  for (const TrainingSet::Part& part : set.parts) {
    const double passes = set.passes_of(part);
    const std::string times = passes < 100 ? fmt::format("{:.3g}", passes) : fmt::format("{:.0f}", passes);
    sets.push_back(fmt::format(
        "{} has {} images of {} classes, and gives {:.3g}% of the samples, in {} pass{} an epoch", part.name,
        part.dataset.images, part.dataset.classes, 100 * set.share_of(part), times, times == "1" ? "" : "es"));
    merged += part.merged_classes();
  }
  std::string classes = "No class name is shared, so none is merged";
  if (merged > 0)
    classes = fmt::format("Classes merged by name: {}; data.shared_names=apart would keep them apart", merged);
  if (!set.parts[0].class_prefix.empty()) classes = "Their classes are kept apart, so none is merged";
  return fmt::format("{}. {}.", fmt::join(sets, "; "), classes);
}

StringTable class_names(const TrainingSet& set, Range labels) {
  require(0 <= labels.begin && labels.end <= set.classes, "a label must be one of the training set's");
  StringTable names;
  names.offsets.reserve(labels.size() + 1);
  for (const TrainingSet::Part& part : set.parts) {
    const Range wanted = part.new_labels.intersect(labels);
    if (wanted.empty()) continue;
    visit_class_names(part.dataset.folder, own_labels_around(part, wanted), [&](int64_t own, std::string_view name) {
      if (wanted.contains(part.label_of(own))) names.push_back(part.class_prefix + std::string(name));
    });
  }
  return names;
}

std::vector<int64_t> labels_of_names(const TrainingSet& set, const StringTable& names) {
  struct Matches {
    int64_t with_prefix = kNoSuchClass;
    int64_t without = kNoSuchClass;
  };
  // The training set may have millions of classes, so only the names that are asked for go into a hash table.
  std::unordered_map<std::string_view, Matches> matches;
  for (int64_t index = 0; index < names.size(); ++index) matches.try_emplace(names[index]);
  const auto note = [&](std::string_view name, int64_t Matches::* kind, int64_t label) {
    const auto found = matches.find(name);
    if (found == matches.end()) return;
    int64_t& match = found->second.*kind;
    match = match == kNoSuchClass || match == label ? label : kSeveralClasses;
  };
  for (const TrainingSet::Part& part : set.parts) {
    visit_class_names(part.dataset.folder, {0, part.dataset.classes}, [&](int64_t own_label, std::string_view name) {
      note(name, &Matches::without, part.label_of(own_label));
      if (part.class_prefix.empty()) return;
      note(part.class_prefix + std::string(name), &Matches::with_prefix, part.label_of(own_label));
    });
  }
  std::vector<int64_t> labels(names.size());
  for (int64_t index = 0; index < names.size(); ++index) {
    const Matches& found = matches.at(names[index]);
    labels[index] = found.with_prefix != kNoSuchClass ? found.with_prefix : found.without;
  }
  return labels;
}

}  // namespace throng
