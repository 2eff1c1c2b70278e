#include "data/pack/class_table.hpp"

#include <xxhash.h>

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "core/random.hpp"
#include "data/pack/messages.hpp"
#include "data/shared_classes.hpp"
#include "formats/archives/names.hpp"

namespace throng::pack {
namespace {

/// More sources than this are taken for the shards of one set: a key for each source and class would be one an image.
constexpr int kMostDistinctSources = 16;
/// The sort is a sample sort: this many keys from each rank choose the names at which the ranks' parts begin.
constexpr int64_t kKeysDrawnPerRank = 32;

/// The fields of a class key.
struct Key {
  int32_t group;  ///< where it came from, as far as that matters: see ClassNaming::key_of()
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
/// other sources, and then those that all sources have in common. The latter stay beside a packed set, whose names they
/// are a part of.
void strip_wrapping_folders(std::vector<Key>& keys, const ClassNaming& naming, const Communicator& ranks) {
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
    key.label.remove_prefix(own.prefix(own.least_depth - (naming.is_apart() ? 0 : least_depth)));
    after[0].add(key.label);
  }
  if (naming.has_stored_names()) return;
  merge_across_ranks(after, ranks);
  const size_t shared = after[0].prefix(after[0].least_depth);
  for (Key& key : keys) {
    if (key.is_folder) key.label.remove_prefix(shared);
  }
}

/// A class's sort key: its group, a number's length, the number or text, and the label. Numbers sort first, by value.
using SortKey = std::tuple<int32_t, size_t, std::string_view, std::string_view>;

SortKey sort_key_of(const Key& key, bool by_group) {
  const std::string_view label = key.label;
  const int32_t group = by_group ? key.group : 0;
  if (label.find_first_not_of("0123456789") != std::string_view::npos) return {group, SIZE_MAX, label, {}};
  const std::string_view digits = label.substr(std::min(label.find_first_not_of('0'), label.size()));
  return {group, digits.size(), digits, label};
}

/// Collective. Sends each key to the rank whose part of the sorted classes holds it.
StringTable send_in_order(const std::vector<Key>& keys, bool by_group, MessageExchange& exchange,
                          const Communicator& ranks) {
  std::string mine;
  const Random draw(ranks.rank(), "class stretches");
  for (int64_t i = 0; i < std::min(kKeysDrawnPerRank, std::ssize(keys)); ++i) {
    append_list(mine, keys[draw.below(i, std::ssize(keys))].packed());
  }
  const std::vector<std::string> everyones = ranks.all_gather(mine);
  std::vector<SortKey> drawn;
  for (const std::string& theirs : everyones) {
    for (ByteReader in(theirs, "a rank's classes"); !in.rest().empty();) {
      drawn.push_back(sort_key_of(Key::of(in.take(in.read<uint64_t>())), by_group));
    }
  }
  std::ranges::sort(drawn);
  const Partition gaps(std::ssize(drawn) + 1, ranks.size());
  for (const Key& key : keys) {
    const int64_t gap = std::ranges::lower_bound(drawn, sort_key_of(key, by_group)) - drawn.begin();
    exchange.add(gaps.owner(gap), key.packed());
  }
  return exchange.deliver();
}

/// Collective. Sorts all ranks' `keys`, makes a class of each different name, and sets `labels` to [keys] theirs.
FoundClasses sort_into_classes(const std::vector<Key>& keys, const ClassNaming& naming, std::vector<int32_t>& labels,
                               const Communicator& ranks) {
  const bool by_group = naming.is_apart() || naming.keeps_stored_order();
  MessageExchange exchange(ranks);
  const StringTable arrived = send_in_order(keys, by_group, exchange, ranks);
  std::vector<std::pair<SortKey, int64_t>> order(arrived.size());
  for (int64_t i = 0; i < arrived.size(); ++i) order[i] = {sort_key_of(Key::of(arrived[i]), by_group), i};
  std::ranges::sort(order);

  StringTable names;
  std::vector<int32_t> answers(arrived.size());
  int64_t shared = 0;
  std::string doubtful_name;
  for (size_t begin = 0, end = 0; begin < order.size(); begin = end) {
    const Key first = Key::of(arrived[order[begin].second]);
    bool is_shared = false;
    for (; end < order.size() && order[end].first == order[begin].first; ++end) {
      answers[order[end].second] = static_cast<int32_t>(names.size());
      is_shared = is_shared || Key::of(arrived[order[end].second]).group != first.group;
    }
    names.push_back(naming.is_apart() ? fmt::format("{}:{}", first.group + 1, first.label) : first.label);
    shared += is_shared ? 1 : 0;
    if (is_shared && doubtful_name.empty() && may_be_serial_number(first.label)) doubtful_name = first.label;
  }

  FoundClasses found{{std::move(names), ranks}, ranks.all_reduce(shared, Reduction::kSum)};
  for (const std::string& name : ranks.all_gather(doubtful_name)) {
    if (found.doubtful_name.empty()) found.doubtful_name = name;
  }
  for (int32_t& label : answers) label += static_cast<int32_t>(found.names.own_labels().begin);
  labels = exchange.reply(answers);
  return found;
}

/// Collective. A key's hash picks the rank that owns it. Returns the keys that arrive here.
StringTable send_to_owners(const StringTable& keys, MessageExchange& exchange, const Communicator& ranks) {
  for (int64_t i = 0; i < keys.size(); ++i) {
    exchange.add(static_cast<int64_t>(XXH3_64bits(keys[i].data(), keys[i].size()) % ranks.size()), keys[i]);
  }
  return exchange.deliver();
}

}  // namespace

ClassNaming::ClassNaming(const Options& options, const std::vector<Source>& sources)
    : sources_(sources),
      is_apart_(options.classes.apart && options.sources.size() > 1),
      tells_arguments_apart_(is_apart_ || std::ssize(options.sources) <= kMostDistinctSources),
      has_stored_names_(options.label_rule().kind() == LabelRule::Kind::kAuto &&
                        std::ranges::count(sources, SourceKind::kPacked, &Source::kind) > 0) {}

std::string ClassNaming::key_of(int64_t source, const RawSample& sample) const {
  int64_t group = tells_arguments_apart_ ? sources_[source].argument : 0;
  // A packed set is never a mere shard of another, so it has a group of its own, which no argument's number can equal.
  if (sample.stored && !is_apart_) group = keeps_stored_order() ? sample.stored->label : -1 - source;
  return Key{static_cast<int32_t>(group), sample.label_is_folder, sample.label}.packed();
}

FoundClasses number_classes(const Manifests& manifests, const ClassNaming& naming, Assignments& assignments,
                            const Communicator& ranks) {
  std::unordered_map<std::string, int32_t> own_labels;  // by class key, for the keys that this rank owns
  manifests([&](int64_t /*turn*/, const Manifest& manifest) {
    MessageExchange exchange(ranks);
    const StringTable arrived = send_to_owners(manifest.class_keys, exchange, ranks);
    for (int64_t i = 0; i < arrived.size(); ++i) own_labels.try_emplace(std::string(arrived[i]));
  });
  std::vector<Key> keys;
  keys.reserve(own_labels.size());
  for (const auto& [key, label] : own_labels) keys.push_back(Key::of(key));
  strip_wrapping_folders(keys, naming, ranks);
  std::vector<int32_t> sorted_labels;
  FoundClasses found = sort_into_classes(keys, naming, sorted_labels, ranks);
  for (auto next = sorted_labels.begin(); auto& [key, label] : own_labels) label = *next++;

  manifests([&](int64_t turn, const Manifest& manifest) {
    MessageExchange exchange(ranks);
    const StringTable asked = send_to_owners(manifest.class_keys, exchange, ranks);
    std::vector<int32_t> answers(asked.size());
    for (int64_t i = 0; i < asked.size(); ++i) answers[i] = own_labels.at(std::string(asked[i]));
    const std::vector<int32_t> labels = exchange.reply(answers);
    for (size_t i = 0; i < manifest.classes.size(); ++i) assignments[turn][i].label = labels[manifest.classes[i]];
  });
  return found;
}

}  // namespace throng::pack
