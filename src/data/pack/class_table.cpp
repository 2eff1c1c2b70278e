#include "data/pack/class_table.hpp"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "comm/gather.hpp"
#include "core/error.hpp"
#include "core/random.hpp"
#include "data/pack/messages.hpp"
#include "formats/archives/names.hpp"

namespace throng::pack {
namespace {

/// More sources than this are taken for the shards of one set: a key for each source and class would be one an image.
constexpr int kMostDistinctSources = 16;
/// The sort is a sample sort: this many keys from each rank choose the names at which the ranks' parts begin.
constexpr int64_t kKeysDrawnPerRank = 32;

/// The fields of a class key.
struct Key {
  int32_t group;  ///< the command-line argument that it came from, or 0 if those are not told apart
  bool is_folder;
  std::string_view label;

  std::string packed() const { return with_header(group, is_folder ? "f" : "l").append(label); }
  static Key of(std::string_view text) {
    return {front_value<int32_t>(text), text[sizeof group] == 'f', text.substr(sizeof group + 1)};
  }
};

/// The parent folders that a set of labels have in common.
struct CommonParents {
  std::optional<std::string> shared;  ///< the longest common parent; empty until a label is added
  int64_t least_depth = std::numeric_limits<int64_t>::max();  ///< the fewest slashes in any label

  void add(std::string_view label) { add(folder_part(label), std::ranges::count(label, '/')); }
  void add(std::string_view folder, int64_t depth) {
    least_depth = std::min(least_depth, depth);
    if (!shared) shared = folder;
    const auto holds_folder = [&] {
      return folder.starts_with(*shared) && (folder.size() == shared->size() || folder[shared->size()] == '/');
    };
    while (!shared->empty() && !holds_folder()) shared->resize(folder_part(*shared).size());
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

/// Collective. Updates each group's common parents to cover the labels of all ranks.
void merge_across_ranks(std::map<int32_t, CommonParents>& groups, const Communicator& ranks) {
  std::string mine;
  for (const auto& [group, parents] : groups) {
    append_little_endian(mine, group);
    append_little_endian(mine, parents.least_depth);
    append_list(mine, *parents.shared);
  }
  for (const std::string& theirs : ranks.all_gather(mine)) {
    for (ByteReader in(theirs, "a rank's folders"); !in.rest().empty();) {
      CommonParents& parents = groups[in.read<int32_t>()];
      const auto depth = in.read<int64_t>();
      parents.add(take_list<std::string>(in), depth);
    }
  }
}

/// Collective. Strips from the labels the folders that merely wrap a source: first those that make it deeper than the
/// other sources, and then those that all sources have in common.
void strip_wrapping_folders(std::vector<Key>& keys, bool apart, const Communicator& ranks) {
  std::map<int32_t, CommonParents> groups;
  CommonParents before;
  for (const Key& key : keys) {
    before.add(key.label);
    if (key.is_folder) groups[key.group].add(key.label);
  }
  merge_across_ranks(groups, ranks);
  const int64_t least_depth = ranks.all_reduce(before.least_depth, Reduction::kMin);
  std::map<int32_t, CommonParents> after;  // all labels as one group, number 0
  for (Key& key : keys) {
    if (!key.is_folder) continue;
    const CommonParents& own = groups[key.group];
    key.label.remove_prefix(own.prefix(own.least_depth - (apart ? 0 : least_depth)));
    after[0].add(key.label);
  }
  merge_across_ranks(after, ranks);
  const size_t shared = after[0].prefix(after[0].least_depth);
  for (Key& key : keys) {
    if (key.is_folder) key.label.remove_prefix(shared);
  }
}

/// A class's sort key: its group, a number's length, the number or text, and the label. Numbers sort first, by value.
using SortKey = std::tuple<int32_t, size_t, std::string_view, std::string_view>;

SortKey sort_key_of(const Key& key, bool apart) {
  const std::string_view label = key.label;
  const int32_t group = apart ? key.group : 0;
  if (label.find_first_not_of("0123456789") != std::string_view::npos) return {group, SIZE_MAX, label, {}};
  const std::string_view digits = label.substr(std::min(label.find_first_not_of('0'), label.size()));
  return {group, digits.size(), digits, label};
}

/// Collective. Sends each key, with its count of images, to the rank whose part of the sorted classes holds it.
StringTable send_in_order(const std::vector<Key>& keys, const std::vector<int64_t>& images, bool apart,
                          MessageExchange& exchange, const Communicator& ranks) {
  std::string mine;
  const Random draw(ranks.rank(), "class stretches");
  for (int64_t i = 0; i < std::min(kKeysDrawnPerRank, std::ssize(keys)); ++i) {
    append_list(mine, keys[draw.below(i, std::ssize(keys))].packed());
  }
  const std::vector<std::string> everyones = ranks.all_gather(mine);
  std::vector<SortKey> drawn;
  for (const std::string& theirs : everyones) {
    for (ByteReader in(theirs, "a rank's classes"); !in.rest().empty();) {
      drawn.push_back(sort_key_of(Key::of(in.take(in.read<uint64_t>())), apart));
    }
  }
  std::ranges::sort(drawn);
  const Partition gaps(std::ssize(drawn) + 1, ranks.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    const int64_t gap = std::ranges::lower_bound(drawn, sort_key_of(keys[i], apart)) - drawn.begin();
    exchange.add(gaps.owner(gap), with_header(images[i], keys[i].packed()));
  }
  return exchange.deliver();
}

/// This rank's part of the sorted classes, built from the messages that send_in_order() returned.
class SortedClasses {
 public:
  SortedClasses(StringTable messages, bool apart) : messages_(std::move(messages)), apart_(apart) {
    order_.reserve(messages_.size());
    for (int64_t i = 0; i < messages_.size(); ++i) order_.emplace_back(sort_key_of(key_at(i), apart), i);
    std::ranges::sort(order_);
    for (int64_t at = 0; at < std::ssize(order_); ++at) {
      if (at == 0 || order_[at].first != order_[at - 1].first) classes_.push_back({{at, at}});
      ++classes_.back().keys.end;
      classes_.back().images += front_value<int64_t>(messages_[order_[at].second]);
    }
  }

  /// Collective. Fills in `result`, and returns each message's destination.
  std::vector<Destination> number(const ClassOptions& options, const Communicator& ranks, Classes& result) {
    drop_rare(options.min_images, ranks, result);
    result.spread = measure_spread(ranks);
    const std::vector<int32_t> outputs = draw_outputs(options, ranks);
    std::vector<int64_t> first_labels;
    for (int output = 0; output < (options.holdout > 0 ? 2 : 1); ++output) {
      const int64_t mine = std::ranges::count(outputs, output);
      first_labels.push_back(sum_before(ranks, mine));
      result.counts.push_back(ranks.all_reduce(mine, Reduction::kSum));
      result.own_names.emplace_back();
    }
    std::vector<Destination> destinations(messages_.size());
    for (size_t index = 0; index < classes_.size(); ++index) {
      const Range keys = classes_[index].keys;
      const Key first = key_at(order_[keys.begin].second);
      StringTable& names = result.own_names[outputs[index]];
      const Destination destination{outputs[index], static_cast<int32_t>(first_labels[outputs[index]] + names.size())};
      names.push_back(apart_ ? fmt::format("{}:{}", first.group + 1, first.label) : first.label);
      bool is_merged = false;
      for (int64_t at = keys.begin; at < keys.end; ++at) {
        destinations[order_[at].second] = destination;
        is_merged = is_merged || key_at(order_[at].second).group != first.group;
      }
      result.merged += is_merged ? 1 : 0;
    }
    result.merged = ranks.all_reduce(result.merged, Reduction::kSum);
    return destinations;
  }

 private:
  struct Class {
    Range keys;  ///< its entries in order_
    int64_t images = 0;
  };

  Key key_at(int64_t message) const { return Key::of(messages_[message].substr(sizeof(int64_t))); }

  void drop_rare(int64_t min_images, const Communicator& ranks, Classes& result) {
    int64_t most = 0;
    int64_t dropped_images = 0;
    const auto dropped = static_cast<int64_t>(std::erase_if(classes_, [&](const Class& one) {
      most = std::max(most, one.images);
      if (one.images < min_images) dropped_images += one.images;
      return one.images < min_images;
    }));
    result.dropped_classes = ranks.all_reduce(dropped, Reduction::kSum);
    result.dropped_images = ranks.all_reduce(dropped_images, Reduction::kSum);
    most = ranks.all_reduce(most, Reduction::kMax);
    ranks.agree_on_root([&] {
      if (most >= min_images) return;
      throw InputError("--min-images {} drops every class: the largest has {} images. Lower it.", min_images, most);
    });
  }

  /// There are few different sizes: fewer than the square root of twice the images.
  Spread measure_spread(const Communicator& ranks) const {
    std::map<int64_t, int64_t> classes_by_size;
    for (const Class& one : classes_) ++classes_by_size[one.images];
    std::vector<std::array<int64_t, 2>> mine;
    for (const auto& [size, classes] : std::exchange(classes_by_size, {})) mine.push_back({size, classes});
    for (const auto& [size, classes] : gather_rows(ranks, mine)) classes_by_size[size] += classes;
    return spread_of(classes_by_size);
  }

  /// [classes] 1 for a class that is held out.
  std::vector<int32_t> draw_outputs(const ClassOptions& options, const Communicator& ranks) const {
    std::vector<int32_t> outputs(classes_.size());
    if (options.holdout == 0) return outputs;
    const int64_t total = ranks.all_reduce(std::ssize(classes_), Reduction::kSum);
    ranks.agree_on_root([&] {
      if (total < 2) {
        throw InputError("--holdout needs two classes, and there is one. Give a folder for each identity.");
      }
    });
    const auto held_out = std::clamp<int64_t>(std::llround(options.holdout * static_cast<double>(total)), 1, total - 1);
    const Permutation draw(total, Random(options.seed, "holdout"));
    int64_t index = sum_before(ranks, std::ssize(classes_));
    for (int32_t& output : outputs) output = draw(index++) < held_out ? 1 : 0;
    return outputs;
  }

  StringTable messages_;
  bool apart_;
  std::vector<std::pair<SortKey, int64_t>> order_;  ///< [messages] sorted, each with its place in messages_
  std::vector<Class> classes_;
};

}  // namespace

std::string class_key(const ClassOptions& options, int arguments, int argument, std::string_view label,
                      bool label_is_folder) {
  return Key{options.apart || arguments <= kMostDistinctSources ? argument : 0, label_is_folder, label}.packed();
}

ClassTable::ClassTable(const Manifests& manifests, const ClassOptions& options, int arguments,
                       const Communicator& ranks)
    : ranks_(ranks) {
  manifests([this](const Manifest& manifest) { count(manifest); });
  std::vector<Key> keys;
  std::vector<int64_t> images;
  for (const auto& [key, entry] : entries_) {
    keys.push_back(Key::of(key));
    images.push_back(entry.images);
  }
  const bool apart = options.apart && arguments > 1;
  strip_wrapping_folders(keys, apart, ranks);
  MessageExchange exchange(ranks);
  SortedClasses sorted(send_in_order(keys, images, apart, exchange, ranks), apart);
  const std::vector<Destination> destinations = exchange.reply(sorted.number(options, ranks, classes_));
  for (auto destination = destinations.begin(); auto& [key, entry] : entries_) entry.destination = *destination++;
}

int64_t ClassTable::owner(std::string_view key) const {
  return static_cast<int64_t>(XXH3_64bits(key.data(), key.size()) % ranks_.size());
}

void ClassTable::count(const Manifest& manifest) {
  const StringTable& keys = manifest.class_keys;
  std::vector<int64_t> images(keys.size());
  for (const int32_t number : manifest.classes) ++images[number];
  MessageExchange exchange(ranks_);
  for (int64_t i = 0; i < keys.size(); ++i) exchange.add(owner(keys[i]), with_header(images[i], keys[i]));
  const StringTable arrived = exchange.deliver();
  for (int64_t i = 0; i < arrived.size(); ++i) {
    entries_[std::string(arrived[i].substr(sizeof(int64_t)))].images += front_value<int64_t>(arrived[i]);
  }
}

std::vector<Destination> ClassTable::destinations(const StringTable& class_keys) const {
  MessageExchange exchange(ranks_);
  for (int64_t i = 0; i < class_keys.size(); ++i) exchange.add(owner(class_keys[i]), class_keys[i]);
  const StringTable asked = exchange.deliver();
  std::vector<Destination> answers(asked.size());
  for (int64_t i = 0; i < asked.size(); ++i) answers[i] = entries_.at(std::string(asked[i])).destination;
  return exchange.reply(answers);
}

}  // namespace throng::pack
