#include "formats/text/byte_pairs.hpp"

#include <algorithm>

namespace throng::tokenizing {
namespace {

std::array<TokenId, 256> read_byte_ids(const Json& definition, const char* key, int64_t vocabulary) {
  const Json::array_t& stored = pt2::items(definition.at(key));
  std::array<TokenId, 256> ids{};
  if (stored.size() != ids.size()) throw InputError("{} has {} ids, and not {}", key, stored.size(), ids.size());
  std::ranges::transform(stored, ids.begin(), [&](const Json& id) { return token_id(id, vocabulary, key); });
  return ids;
}

}  // namespace

/// One piece on its way: a linked list of its tokens, and a heap of the places where two can merge.
class BytePairs::Merging {
 public:
  Merging(const BytePairs& tables, std::string_view piece) : tables_(tables), end_(static_cast<int32_t>(piece.size())) {
    links_.reserve(piece.size());
    heap_.reserve(2 * piece.size());
    changed_.reserve(piece.size());
    for (int32_t place = 0; place < end_; ++place) {
      const auto& ids = place + 1 == end_ ? tables.last_byte_ids_ : tables.byte_ids_;
      links_.push_back({ids[static_cast<unsigned char>(piece[place])], place - 1, place + 1});
    }
    for (int32_t place = 0; place < end_; ++place) look_up(place);
  }

  /// Merges the pair of the lowest rank in all its places. The pairs that this makes wait until then, even if their
  /// rank is lower. Returns false when nothing is left to merge.
  bool merge_lowest() {
    if (heap_.empty()) return false;
    const int32_t rank = heap_.front().first;
    changed_.clear();
    while (!heap_.empty() && heap_.front().first == rank) {
      std::ranges::pop_heap(heap_, std::greater());
      const int32_t place = heap_.back().second;
      heap_.pop_back();
      const Merge* merge = links_[place].with_next;
      if (merge != nullptr && merge->rank == rank) join(place);  // or else one of the two has been merged since
    }
    for (const int32_t place : changed_) look_up(place);
    return true;
  }

  void append_to(std::vector<TokenId>& tokens) const {
    for (int32_t place = 0; place < end_; place = links_[place].next) tokens.push_back(links_[place].token);
  }

 private:
  /// A token's place is that of its first byte.
  struct Link {
    TokenId token = 0;
    int32_t previous = 0;
    int32_t next = 0;
    const Merge* with_next = nullptr;
  };

  void look_up(int32_t place) {
    Link& link = links_[place];
    if (link.next == end_) return;
    const auto found = tables_.merges_.find(key_of(link.token, links_[link.next].token));
    if (found == tables_.merges_.end()) return;
    link.with_next = &found->second;
    heap_.emplace_back(found->second.rank, place);
    std::ranges::push_heap(heap_, std::greater());
  }

  void join(int32_t place) {
    Link& left = links_[place];
    Link& right = links_[left.next];
    left.token = left.with_next->merged;
    left.next = right.next;
    left.with_next = right.with_next = nullptr;
    if (left.next != end_) links_[left.next].previous = place;
    if (left.previous >= 0) {
      links_[left.previous].with_next = nullptr;
      changed_.push_back(left.previous);
    }
    changed_.push_back(place);
  }

  const BytePairs& tables_;
  int32_t end_;
  std::vector<Link> links_;
  std::vector<std::pair<int32_t, int32_t>> heap_;  ///< rank and place, with the lowest on top
  std::vector<int32_t> changed_;                   ///< the places whose pair is new
};

BytePairs::BytePairs(const Json& definition, int64_t vocabulary)
    : byte_ids_(read_byte_ids(definition, "byte_ids", vocabulary)),
      last_byte_ids_(read_byte_ids(definition, "last_byte_ids", vocabulary)) {
  const Json::array_t& triples = pt2::items(definition.at("merges"));
  if (triples.size() % 3 != 0) throw InputError("merges has {} ids, and not three for each", triples.size());
  merges_.reserve(triples.size());  // three buckets for each pair, since many that are looked up are absent
  for (size_t i = 0; i < triples.size(); i += 3) {
    const auto id = [&](size_t part) { return token_id(triples[i + part], vocabulary, "merges"); };
    if (!merges_.emplace(key_of(id(0), id(1)), Merge{static_cast<int32_t>(i / 3), id(2)}).second) {
      throw InputError("merges has the pair {} {} twice", id(0), id(1));
    }
  }
}

void BytePairs::encode(std::string_view piece, std::vector<TokenId>& tokens) const {
  Merging merging(*this, piece);
  while (merging.merge_lowest()) {
  }
  merging.append_to(tokens);
}

}  // namespace throng::tokenizing
