// A CPU's collectors of each query's best gallery rows. A list is a heap whose root is its worst entry.
#include <limits>

#include "kernels/search/pair_score.hpp"
#include "kernels/search/team_collectors.hpp"

namespace throng::kernels {
namespace {

/// Replaces the heap's root with `entry`, and sifts it down.
KOKKOS_INLINE_FUNCTION void replace_worst(Neighbour* heap, int64_t size, Neighbour entry) {
  int64_t at = 0;
  for (int64_t child = 1; child < size; child = 2 * at + 1) {
    if (child + 1 < size && heap[child].beats(heap[child + 1])) ++child;
    if (!entry.beats(heap[child])) break;
    heap[at] = heap[child];
    at = child;
  }
  heap[at] = entry;
}

template <class Screened>
void collect_neighbours_as(const Tile& whole, const Buffer& lists) {
  const TileView<Screened> tile(whole);
  Neighbour* entries = entries_of(lists);
  const int64_t size = lists.columns / 2;
  for_each_row(
      "collect_neighbours", tile.queries.count, KOKKOS_LAMBDA(const Lanes& lanes, int64_t i) {
        Neighbour* heap = entries + i * size;
        const Screened* screened = tile.row(i);
        const double norm = tile.queries.screen_norm(i);
        const int own = tile.left_out_column(i);
        // Offers the list those columns whose screened score is in [lowest, limit).
        const auto offer = [&](float lowest, float limit) {
          const auto find_floor = [&] { return larger(tile.floor_of(heap[0].score, norm), lowest); };
          float floor = find_floor();
          for (int base = 0; base < tile.gallery.count; base += kStrip) {
            const int width = smaller(kStrip, tile.gallery.count - base);
            const auto is_offered = [&](int j) {
              const float score = widen(screened[base + j]);
              return (static_cast<int>(score >= floor) & static_cast<int>(score < limit)) != 0;  // without a branch
            };
            if (!any_of(lanes, width, is_offered)) continue;
            lanes.once([&] {
              int64_t rejected = 0;
              visit_passing_in_strip(width, is_offered, [&](int in_strip) {
                const int j = base + in_strip;
                if (widen(screened[j]) < floor || j == own) return;  // the floor may have risen
                const Neighbour entry{tile.exact_score(i, j),
                                      2 * (tile.gallery.first + j) + (tile.matches(i, j) ? 1 : 0)};
                if (entry.beats(heap[0])) {
                  replace_worst(heap, size, entry);
                  floor = find_floor();
                } else {
                  ++rejected;
                }
              });
              tile.add_doubts(rejected);
            });
            floor = find_floor();  // only one lane has changed the heap, and all need the new floor
          }
        };
        // An empty list would accept most early columns, only to drop them again. So the likely best are offered first.
        const bool is_full = heap[0].key != Neighbour::kNobody;
        const int64_t wanted = size + (tile.same_set ? 1 : 0);  // the query itself may be among them
        const float cutoff = is_full ? kAboveAll : cutoff_for_best(lanes, screened, tile.gallery.count, wanted);
        if (cutoff < kAboveAll) offer(cutoff, kAboveAll);
        offer(kBelowAll, cutoff);
      });
}

}  // namespace

void clear_lists(Buffer lists) {
  Neighbour* entries = entries_of(lists);
  const Neighbour nobody{-std::numeric_limits<double>::infinity(), Neighbour::kNobody};
  for_each("clear_lists", lists.size() / 2, KOKKOS_LAMBDA(int64_t i) { entries[i] = nobody; });
}

void collect_neighbours(const Tile& tile, Buffer lists) {
  if (teams::work_on(lists)) return teams::collect_neighbours(tile, lists);
  tile.screened.type == DType::kBFloat16 ? collect_neighbours_as<BFloat16>(tile, lists)
                                         : collect_neighbours_as<float>(tile, lists);
}

void collect_best_matches(const Rows& queries, const Rows& gallery, bool same_set, Buffer matches) {
  if (teams::work_on(matches)) return teams::collect_best_matches(queries, gallery, same_set, matches);
  const PairsView pairs(queries, gallery);
  Neighbour* entries = entries_of(matches);
  const int64_t size = matches.columns / 2;
  for_each_row(
      "collect_best_matches", queries.size(), KOKKOS_LAMBDA(const Lanes& lanes, int64_t i) {
        const int64_t label = pairs.queries.labels[i];
        if (label < 0) return;
        const int64_t* labels = pairs.gallery.labels;
        Neighbour* heap = entries + i * size;
        for_each_passing(
            lanes, pairs.gallery.count, [&](int j) { return labels[j] == label; },
            [&](int j) {
              if ((same_set && j == pairs.own_column(i)) || pairs.share_camera(i, j)) return;
              const Neighbour entry{pairs.score(i, j), 2 * (pairs.gallery.first + j) + 1};
              if (entry.beats(heap[0])) replace_worst(heap, size, entry);
            });
      });
}

void merge_lists(Buffer others, Buffer lists) {
  if (teams::work_on(lists)) return teams::merge_lists(others, lists);
  const Neighbour* from = entries_of(others);
  Neighbour* to = entries_of(lists);
  const int64_t size = lists.columns / 2;
  for_each(
      "merge_lists", lists.rows, KOKKOS_LAMBDA(int64_t i) {
        Neighbour* heap = to + i * size;
        for (int64_t at = i * size; at < (i + 1) * size; ++at) {
          if (from[at].beats(heap[0])) replace_worst(heap, size, from[at]);
        }
      });
}

void sort_lists(Buffer lists) {
  if (teams::work_on(lists)) return;  // teams keep them sorted
  Neighbour* entries = entries_of(lists);
  const int64_t size = lists.columns / 2;
  for_each(
      "sort_lists", lists.rows, KOKKOS_LAMBDA(int64_t i) {
        Neighbour* heap = entries + i * size;
        for (int64_t last = size - 1; last > 0; --last) {
          const Neighbour worst = heap[0];
          replace_worst(heap, last, heap[last]);
          heap[last] = worst;
        }
      });
}

}  // namespace throng::kernels
