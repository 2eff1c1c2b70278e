#include "data/pack/class_table.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <numeric>
#include <optional>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/random.hpp"
#include "formats/names.hpp"

namespace throng::pack {
namespace {

/// More sources than this are the shards of one set. Telling each one's classes apart would cost a key an image.
constexpr int kMostDistinctSources = 16;

/// A class as one source names it.
struct Key {
  int32_t group;
  bool is_folder;
  std::string_view label;

  std::string packed() const {
    std::string text(sizeof group, '\0');
    std::memcpy(text.data(), &group, sizeof group);
    return text.append(1, is_folder ? 'f' : 'l').append(label);
  }
  static Key of(std::string_view text) {
    Key key{0, text[sizeof group] == 'f', text.substr(sizeof group + 1)};
    std::memcpy(&key.group, text.data(), sizeof group);
    return key;
  }
};

/// Keys in rising order, with their images.
struct Census {
  StringTable keys;
  std::vector<int64_t> counts;

  void add(std::string_view key, int64_t count) {
    if (counts.empty() || keys[keys.size() - 1] != key) {
      keys.push_back(key);
      counts.push_back(0);
    }
    counts.back() += count;
  }
};

Census merge(const Census& a, const Census& b) {
  Census both;
  for (int64_t i = 0, j = 0; i < a.keys.size() || j < b.keys.size();) {
    const bool from_a = j == b.keys.size() || (i < a.keys.size() && a.keys[i] <= b.keys[j]);
    const Census& from = from_a ? a : b;
    const int64_t index = from_a ? i++ : j++;
    both.add(from.keys[index], from.counts[index]);
  }
  return both;
}

/// One rank at a time, since every rank may have met every class.
Census gather(const Census& mine, const Communicator& ranks) {
  Census all;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    Census theirs = rank == ranks.rank() ? mine : Census();
    theirs.keys.bytes = ranks.broadcast(std::move(theirs.keys.bytes), rank);
    theirs.counts.resize(ranks.all_reduce(rank == ranks.rank() ? mine.keys.size() : 0, Reduction::kSum));
    theirs.keys.offsets.resize(theirs.counts.size() + 1);
    ranks.broadcast(host_buffer(theirs.counts), rank);
    ranks.broadcast(host_buffer(theirs.keys.offsets), rank);
    all = merge(all, theirs);
    beat();
  }
  return all;
}

/// What some classes' folders have in common.
struct Nesting {
  std::optional<std::string_view> shared;
  int64_t least_depth = std::numeric_limits<int64_t>::max();

  void add(std::string_view label) {
    least_depth = std::min<int64_t>(least_depth, std::ranges::count(label, '/'));
    if (!shared) shared = folder_part(label);
    while (!shared->empty() && !(label.starts_with(*shared) && label.substr(shared->size()).starts_with('/'))) {
      shared = folder_part(*shared);
    }
  }
  /// How many bytes the first `most` shared folders take at the front of a label.
  size_t prefix(int64_t most) const {
    size_t length = 0;
    for (; most > 0 && shared && length < shared->size(); --most) {
      length = std::min(shared->find('/', length), shared->size()) + 1;
    }
    return length;
  }
};

/// The keys without the folders that merely wrap a source: first those that make it deeper than the other sources, and
/// then those that all have.
std::vector<Key> unwrapped(const StringTable& packed, bool apart) {
  std::vector<Key> keys;
  std::map<int32_t, Nesting> groups;
  Nesting before;
  for (int64_t i = 0; i < packed.size(); ++i) {
    const Key& key = keys.emplace_back(Key::of(packed[i]));
    before.add(key.label);
    if (key.is_folder) groups[key.group].add(key.label);
  }
  Nesting after;
  for (Key& key : keys) {
    if (!key.is_folder) continue;
    const Nesting& own = groups[key.group];
    key.label.remove_prefix(own.prefix(own.least_depth - (apart ? 0 : before.least_depth)));
    after.add(key.label);
  }
  for (Key& key : keys) {
    if (key.is_folder) key.label.remove_prefix(after.prefix(after.least_depth));
  }
  return keys;
}

/// Whole numbers first, by value.
auto label_order(std::string_view label) {
  if (label.find_first_not_of("0123456789") != std::string_view::npos) return std::tuple(SIZE_MAX, label, label);
  const std::string_view digits = label.substr(std::min(label.find_first_not_of('0'), label.size()));
  return std::tuple(digits.size(), digits, label);
}

struct Class {
  std::span<const int32_t> keys;  ///< their places in the census
  int64_t images = 0;
};

/// Sorts `order`, which the classes then refer to.
std::vector<Class> join_keys(const std::vector<Key>& keys, const Census& census, bool apart,
                             std::vector<int32_t>& order) {
  const auto identity = [&](int32_t i) { return std::tuple(apart ? keys[i].group : 0, label_order(keys[i].label)); };
  order.resize(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, identity);
  std::vector<Class> classes;
  for (const int32_t& i : order) {
    if (classes.empty() || identity(classes.back().keys[0]) != identity(i)) classes.push_back({{&i, 0}});
    classes.back() = {{classes.back().keys.data(), &i + 1}, classes.back().images + census.counts[i]};
  }
  return classes;
}

int64_t classes_to_hold_out(double share, int64_t classes) {
  if (share == 0) return 0;
  if (classes < 2) throw InputError("--holdout needs two classes, and there is one. Give a folder for each identity.");
  return std::clamp<int64_t>(std::llround(share * static_cast<double>(classes)), 1, classes - 1);
}

}  // namespace

ClassTable::ClassTable(const ClassOptions& options, int arguments) : options_(options), arguments_(arguments) {
  options_.apart = options.apart && arguments > 1;
}

int32_t ClassTable::add(int argument, std::string_view label, bool label_is_folder) {
  const Key key{options_.apart || arguments_ <= kMostDistinctSources ? argument : 0, label_is_folder, label};
  const auto [entry, is_new] = own_classes_.try_emplace(key.packed(), static_cast<int32_t>(counts_.size()));
  if (is_new) counts_.push_back(0);
  ++counts_[entry->second];
  return entry->second;
}

Classes ClassTable::finish(const Communicator& ranks) {
  Census mine;
  std::vector<int32_t> own_numbers;
  {
    std::vector<std::pair<std::string_view, int32_t>> sorted(own_classes_.begin(), own_classes_.end());
    std::ranges::sort(sorted);
    for (const auto& [key, number] : sorted) {
      mine.add(key, counts_[number]);
      own_numbers.push_back(number);
    }
  }
  own_classes_ = {};
  const Census census = gather(mine, ranks);
  const std::vector<Key> keys = unwrapped(census.keys, options_.apart);
  std::vector<int32_t> order;
  std::vector<Class> classes = join_keys(keys, census, options_.apart, order);

  Classes result{.names = std::vector<StringTable>(options_.holdout > 0 ? 2 : 1)};
  const int64_t most = std::ranges::max(classes, {}, &Class::images).images;
  result.dropped_classes = static_cast<int64_t>(std::erase_if(classes, [&](const Class& one) {
    if (one.images < options_.min_images) result.dropped_images += one.images;
    return one.images < options_.min_images;
  }));
  if (classes.empty()) {
    throw InputError("--min-images {} drops every class: the largest has {} images. Lower it.", options_.min_images,
                     most);
  }
  const int64_t held_out = classes_to_hold_out(options_.holdout, std::ssize(classes));
  const Permutation draw(std::ssize(classes), Random(options_.seed, "holdout"));
  std::vector<Destination> by_key(keys.size());
  for (int64_t index = 0; index < std::ssize(classes); ++index) {
    const int32_t output = held_out > 0 && draw(index) < held_out ? 1 : 0;
    const Key& key = keys[classes[index].keys[0]];
    for (const int32_t i : classes[index].keys) by_key[i] = {output, static_cast<int32_t>(result.names[output].size())};
    result.names[output].push_back(options_.apart ? fmt::format("{}:{}", key.group + 1, key.label) : key.label);
    if (key.group != keys[classes[index].keys.back()].group) ++result.merged;
  }

  result.destinations.resize(own_numbers.size());
  for (int64_t own = 0, i = 0; own < mine.keys.size(); ++own) {
    while (census.keys[i] != mine.keys[own]) ++i;
    result.destinations[own_numbers[own]] = by_key[i];
  }
  return result;
}

}  // namespace throng::pack
