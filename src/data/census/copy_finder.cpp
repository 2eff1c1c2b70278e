#include "data/census/copy_finder.hpp"

#include <algorithm>
#include <random>
#include <tuple>

#include "comm/gather.hpp"
#include "data/load/stored_images.hpp"

namespace throng::census {
namespace {

constexpr size_t kExamples = 5;
constexpr size_t kMembersNamed = 3;

/// Images must come in the source's order.
void add_member(int64_t source_row, int64_t label, std::string_view name, CopyGroup& group) {
  if (group.images++ == 0) group.first_row = source_row;
  if (!group.across_classes && !group.members.empty() && label != group.members.front().label) {
    group.across_classes = true;
    if (group.members.size() == kMembersNamed) group.members.pop_back();  // so that the names show it
  }
  if (group.members.size() < kMembersNamed) group.members.push_back({label, std::string(name)});
}

void offer_example(CopyGroup group, std::vector<CopyGroup>& examples) {
  const auto order = [](const CopyGroup& one) { return std::tuple(!one.across_classes, -one.images, one.first_row); };
  const auto place = std::ranges::upper_bound(examples, order(group), {}, order);
  examples.insert(place, std::move(group));
  if (examples.size() > kExamples) examples.pop_back();
}

/// The best of all ranks' examples, on rank 0.
std::vector<CopyGroup> gather_examples(const std::vector<CopyGroup>& mine, const Communicator& ranks) {
  std::vector<int64_t> numbers;
  std::vector<char> names;
  for (const CopyGroup& group : mine) {
    numbers.insert(numbers.end(), {group.images, group.across_classes, group.first_row, std::ssize(group.members)});
    for (const auto& [label, name] : group.members) {
      numbers.insert(numbers.end(), {label, std::ssize(name)});
      names.insert(names.end(), name.begin(), name.end());
    }
  }
  numbers = gather_on_root(ranks, numbers);
  names = gather_on_root(ranks, names);

  std::vector<CopyGroup> examples;
  const char* name = names.data();
  for (auto next = numbers.begin(); next != numbers.end();) {
    CopyGroup group{next[0], next[1] != 0, next[2], std::vector<CopyGroup::Member>(next[3])};
    next += 4;
    for (CopyGroup::Member& member : group.members) {
      member = {next[0], std::string(name, next[1])};
      name += next[1];
      next += 2;
    }
    offer_example(std::move(group), examples);
  }
  return examples;
}

}  // namespace

Path scratch_file(const Path& folder, const Communicator& ranks) {
  // Others may write in the folder too, as in /tmp, so the name is one that they cannot foresee.
  std::random_device random;
  return ranks.broadcast((folder / fmt::format("throng-inspect-{:08x}{:08x}", random(), random())).string());
}

CopyFinder::CopyFinder(const Communicator& ranks, int64_t memory_bytes, const Path& scratch)
    : ranks_(ranks), sorter_(ranks, memory_bytes, scratch_file(scratch, ranks)) {}

void CopyFinder::add(const StoredSample& sample, std::string_view name) {
  const ContentHash hash = ContentHash::of(sample.bytes);
  sorter_.send(hash.high % ranks_.size(), {hash.low, hash.high, static_cast<uint64_t>(sample.source_row)},
               {bytes_of(sample.label), as_bytes(name)});
}

Copies CopyFinder::finish() {
  Copies copies;
  CopyGroup group;
  const auto end_group = [&] {
    CopyGroup ended = std::exchange(group, {});
    if (ended.images < 2) return;
    ++copies.groups;
    copies.surplus_images += ended.images - 1;
    copies.groups_across_classes += ended.across_classes;
    offer_example(std::move(ended), copies.examples);
  };
  ranks_.agree([&] {
    ContentHash current;
    sorter_.arrived().drain([&](const SortKey& key, Bytes payload) {
      if (const ContentHash hash{key[0], key[1]}; hash != std::exchange(current, hash)) end_group();
      const auto label = take_front<int64_t>(payload);
      add_member(static_cast<int64_t>(key[2]), label, as_text(payload), group);
    });
    end_group();
  });
  for (int64_t* count : {&copies.groups, &copies.surplus_images, &copies.groups_across_classes}) {
    *count = ranks_.all_reduce(*count, Reduction::kSum);
  }
  copies.examples = gather_examples(copies.examples, ranks_);
  return copies;
}

}  // namespace throng::census
