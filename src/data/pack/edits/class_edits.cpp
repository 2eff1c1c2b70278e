#include "data/pack/edits/class_edits.hpp"

#include <algorithm>
#include <unordered_set>

namespace throng::pack {
namespace {

/// A node of a union-find forest, whose roots are the classes that stay.
struct Node {
  int32_t parent = 0;
  bool joins = false;
  bool is_joined = false;

  /// The least is the first to stay.
  int standing() const {
    if (!joins) return 0;
    return is_joined ? 1 : 2;
  }
};

/// The classes in `pending`, and all from which merges lead to one of them.
std::unordered_set<int32_t> all_dropped(const std::vector<std::pair<int32_t, int32_t>>& merges,
                                        std::vector<int32_t> pending) {
  std::unordered_map<int32_t, std::vector<int32_t>> joiners;
  for (const auto& [from, to] : merges) joiners[to].push_back(from);
  std::unordered_set<int32_t> dropped;
  while (!pending.empty()) {
    const int32_t label = pending.back();
    pending.pop_back();
    const auto found = joiners.find(label);
    if (!dropped.insert(label).second || found == joiners.end()) continue;
    pending.insert(pending.end(), found->second.begin(), found->second.end());
  }
  return dropped;
}

}  // namespace

ClassEdits::ClassEdits(const std::vector<std::pair<int32_t, int32_t>>& merges, const std::vector<int32_t>& drops) {
  std::unordered_map<int32_t, Node> nodes;
  const auto node = [&](int32_t label) -> Node& { return nodes.try_emplace(label, Node{label}).first->second; };
  const auto root_of = [&](int32_t label) {
    while (node(label).parent != label) label = node(label).parent = node(node(label).parent).parent;
    return label;
  };
  const std::unordered_set<int32_t> dropped = all_dropped(merges, drops);
  for (const int32_t label : dropped) changed_[label] = Assignment::kDropped;
  std::vector<std::pair<int32_t, int32_t>> links = merges;
  std::erase_if(links, [&](const auto& link) { return link.first == link.second || dropped.contains(link.first); });
  for (const auto& [from, to] : links) node(from).joins = node(to).is_joined = true;
  for (const auto& [from, to] : links) {
    int32_t stays = root_of(to);
    int32_t goes = root_of(from);
    if (std::pair(node(goes).standing(), goes) < std::pair(node(stays).standing(), stays)) std::swap(stays, goes);
    node(goes).parent = stays;
  }
  for (const auto& [label, own] : nodes) {
    if (own.parent != label) changed_[label] = root_of(label);
  }
}

int32_t ClassEdits::label_after(int32_t label) const {
  const auto found = changed_.find(label);
  return found == changed_.end() ? label : found->second;
}

int64_t ClassEdits::merged() const {
  return std::ranges::count_if(changed_, [](const auto& change) { return change.second != Assignment::kDropped; });
}

}  // namespace throng::pack
