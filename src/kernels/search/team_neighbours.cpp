// A GPU's collectors of each query's best gallery rows. A heap takes one entry at a time, so here a list is sorted, and
// a team merges many entries into it at once.
#include "kernels/search/team.hpp"
#include "kernels/search/team_collectors.hpp"

namespace throng::kernels::teams {
namespace {

/// A team's shared memory.
struct Offers {
  Picked picked;
  Neighbour entries[Picked::kCapacity];  ///< as they were picked; later, a stretch of the new list
  Neighbour sorted[Picked::kCapacity];
  int destinations[Picked::kCapacity];  ///< of `sorted` in the new list, ascending; those beyond its end are dropped
};

/// Merges the first `count` of offers.entries, which are of different gallery rows, into a sorted list.
KOKKOS_INLINE_FUNCTION void insert(const Lanes& lanes, Offers& offers, int count, Neighbour* list, int size) {
  share_out(lanes, count, [&](int at) {
    const Neighbour entry = offers.entries[at];
    int better = 0;
    for (int other = 0; other < count; ++other) better += offers.entries[other].beats(entry) ? 1 : 0;
    offers.sorted[better] = entry;
    offers.destinations[better] = better + count_leading(size, [&](int old) { return list[old].beats(entry); });
  });
  // Old entries only move towards the end. So the list is rewritten from its end, each stretch read before it is
  // written.
  const int unchanged = offers.destinations[0];
  for (int end = size; end > unchanged; end -= Picked::kCapacity) {
    const int begin = larger(end - Picked::kCapacity, unchanged);
    share_out(lanes, end - begin, [&](int at) {
      const int place = begin + at;
      const int earlier = count_leading(count, [&](int offer) { return offers.destinations[offer] < place; });
      const bool is_new = earlier < count && offers.destinations[earlier] == place;
      offers.entries[at] = is_new ? offers.sorted[earlier] : list[place - earlier];
    });
    share_out(lanes, end - begin, [&](int at) { list[begin + at] = offers.entries[at]; });
  }
}

/// Makes offers.entries of query i's picked columns and their scores.
KOKKOS_INLINE_FUNCTION void make_entries(const Lanes& lanes, Offers& offers, int count, const PairsView& pairs,
                                         int64_t i) {
  share_out(lanes, count, [&](int at) {
    const int j = offers.picked.places[at];
    offers.entries[at] = {offers.picked.scores[at], 2 * (pairs.gallery.first + j) + (pairs.matches(i, j) ? 1 : 0)};
  });
}

template <class Screened>
void collect_neighbours_as(const Tile& whole, const Buffer& lists) {
  const TileView<Screened> tile(whole);
  Neighbour* entries = entries_of(lists);
  const auto size = static_cast<int>(lists.columns / 2);
  for_each_row_sharing<Offers>(
      "collect_neighbours", tile.queries.count, KOKKOS_LAMBDA(const Lanes& lanes, Offers& offers, int64_t i) {
        Neighbour* list = entries + i * size;
        const Screened* screened = tile.row(i);
        const double norm = tile.queries.screen_norm(i);
        const int own = tile.left_out_column(i);
        Neighbour worst = list[size - 1];
        int64_t rejected = 0;
        // Offers the list those columns whose screened score is in [lowest, limit).
        const auto offer = [&](float lowest, float limit) {
          float floor = larger(tile.floor_of(worst.score, norm), lowest);
          const auto may_enter = [&](int j) {
            const float score = widen(screened[j]);
            return score >= floor && score < limit && j != own;
          };
          pick(lanes, offers.picked, tile.gallery.count, may_enter, [&](int count) {
            score_picked_in_tile(lanes, offers.picked, count, tile, [&](int j) { return Pair{i, j}; });
            make_entries(lanes, offers, count, tile, i);
            const int entering = lanes.count(count, [&](int at) { return offers.entries[at].beats(worst); });
            rejected += count - entering;
            if (entering == 0) return;
            insert(lanes, offers, count, list, size);
            worst = list[size - 1];
            floor = larger(tile.floor_of(worst.score, norm), lowest);
          });
        };
        // An empty list would accept most early columns, only to drop them again. So the likely best are offered first.
        const bool is_full = worst.key != Neighbour::kNobody;
        const int64_t wanted = size + (tile.same_set ? 1 : 0);  // the query itself may be among them
        const float cutoff = is_full ? kAboveAll : cutoff_for_best(lanes, screened, tile.gallery.count, wanted);
        if (cutoff < kAboveAll) offer(cutoff, kAboveAll);
        offer(kBelowAll, cutoff);
        lanes.once([&] { tile.add_doubts(rejected); });
      });
}

}  // namespace

bool work_on([[maybe_unused]] const Buffer& buffer) {
#ifdef THRONG_TEAM_KERNELS
  return true;
#else
  return buffer.space == Space::kCuda;
#endif
}

void collect_neighbours(const Tile& tile, Buffer lists) {
  tile.screened.type == DType::kBFloat16 ? collect_neighbours_as<BFloat16>(tile, lists)
                                         : collect_neighbours_as<float>(tile, lists);
}

void collect_best_matches(const Rows& queries, const Rows& gallery, bool same_set, Buffer matches) {
  const PairsView pairs(queries, gallery);
  Neighbour* entries = entries_of(matches);
  const auto size = static_cast<int>(matches.columns / 2);
  for_each_row_sharing<Offers>(
      "collect_best_matches", queries.size(), KOKKOS_LAMBDA(const Lanes& lanes, Offers& offers, int64_t i) {
        const int64_t label = pairs.queries.labels[i];
        if (label < 0) return;
        const int64_t own = same_set ? pairs.own_column(i) : -1;
        const auto is_match = [&](int j) {
          return pairs.gallery.labels[j] == label && j != own && !pairs.share_camera(i, j);
        };
        pick(lanes, offers.picked, pairs.gallery.count, is_match, [&](int count) {
          score_picked(lanes, offers.picked, count, pairs, [&](int j) { return Pair{i, j}; });
          make_entries(lanes, offers, count, pairs, i);
          insert(lanes, offers, count, entries + i * size, size);
        });
      });
}

void merge_lists(Buffer others, Buffer lists) {
  const Neighbour* from = entries_of(others);
  Neighbour* to = entries_of(lists);
  const auto size = static_cast<int>(lists.columns / 2);
  for_each_row_sharing<Offers>(
      "merge_lists", lists.rows, KOKKOS_LAMBDA(const Lanes& lanes, Offers& offers, int64_t i) {
        const Neighbour* other = from + i * size;
        Neighbour* list = to + i * size;
        Neighbour worst = list[size - 1];
        const auto enters = [&](int j) { return other[j].beats(worst); };
        pick(lanes, offers.picked, size, enters, [&](int count) {
          share_out(lanes, count, [&](int at) { offers.entries[at] = other[offers.picked.places[at]]; });
          insert(lanes, offers, count, list, size);
          worst = list[size - 1];
        });
      });
}

}  // namespace throng::kernels::teams
