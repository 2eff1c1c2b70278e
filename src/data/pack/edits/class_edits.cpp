#include "data/pack/edits/class_edits.hpp"

#include <algorithm>

namespace throng::pack {
namespace {

/// A node of a union-find forest, whose roots are the classes that stay.
struct Node {
  int32_t parent = 0;
  bool is_dropped = false;
  bool joins = false;
  bool is_joined = false;

  /// The least is the first to stay.
  int standing() const {
    if (!joins) return is_dropped ? 1 : 0;
    return is_joined ? 2 : 3;
  }
};

}  // namespace

ClassEdits::ClassEdits(const std::vector<std::pair<int32_t, int32_t>>& merges, const std::vector<int32_t>& drops) {
  std::unordered_map<int32_t, Node> nodes;
  const auto node = [&](int32_t label) -> Node& { return nodes.try_emplace(label, Node{label}).first->second; };
  const auto root_of = [&](int32_t label) {
    while (node(label).parent != label) label = node(label).parent = node(node(label).parent).parent;
    return label;
  };
  for (const int32_t label : drops) node(label).is_dropped = true;
  std::vector<std::pair<int32_t, int32_t>> links = merges;
  std::erase_if(links, [&](const auto& link) { return link.first == link.second || node(link.first).is_dropped; });
  for (const auto& [from, to] : links) node(from).joins = node(to).is_joined = true;
  for (const auto& [from, to] : links) {
    int32_t stays = root_of(to);
    int32_t goes = root_of(from);
    if (std::pair(node(goes).standing(), goes) < std::pair(node(stays).standing(), stays)) std::swap(stays, goes);
    node(goes).parent = stays;
  }
  for (const auto& [label, own] : nodes) {
    const int32_t root = root_of(label);
    if (own.is_dropped || node(root).is_dropped) {
      changed_[label] = Assignment::kDropped;
    } else if (root != label) {
      changed_[label] = root;
    }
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
