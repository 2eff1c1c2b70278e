// How a team of GPU threads works one row of a search together: it gathers the few places that matter into its shared
// memory, and scores those pairs with coalesced reads. The lanes never wait for one of them to walk the row.
//
// Every lane runs a row's body, and each helper here ends in a barrier. So all lanes must take the same branches: a
// branch may depend only on a reduction's result, or on memory that no lane writes before the next barrier.
#pragma once

#include "kernels/search/pair_score.hpp"

namespace throng::kernels {

#ifdef THRONG_TEAM_KERNELS

template <class Shared, class Body>
struct RowWithSharedMemory {
  Body body;
  KOKKOS_INLINE_FUNCTION void operator()(const Lanes::Team& team) const {
    void* memory = team.team_shmem().get_shmem_aligned(sizeof(Shared), alignof(Shared));
    body(Lanes(team), *static_cast<Shared*>(memory), team.league_rank());
    team.team_barrier();  // the team may go on to another row, in the same memory
  }
};

/// Runs body(lanes, shared, row) for every row in [0, rows). A row's lanes have one Shared, which is not initialised.
template <class Shared, class Body>
void for_each_row_sharing(const char* label, int64_t rows, const Body& body) {
#ifdef THRONG_KERNELS_ON_GPU
  const int threads = 4;
  const int vector_length = 32;
#else
  const int threads = smaller(32, execution_space().concurrency());
  const int vector_length = 1;
#endif
  if (rows == 0) return;
  Kokkos::TeamPolicy<ExecutionSpace> policy(execution_space(), static_cast<int>(rows), threads, vector_length);
  policy.set_scratch_size(0, Kokkos::PerTeam(sizeof(Shared) + alignof(Shared)));
  launch(label, policy, RowWithSharedMemory<Shared, Body>{body});
}

/// As lanes.each(), for an f that branches or uses atomics, which a CPU must not vectorise.
template <class F>
KOKKOS_INLINE_FUNCTION void share_out(const Lanes& lanes, int count, const F& f) {
  lanes.each(count, f);
}

#else

// On the simulated GPU a team is one lane.
template <class Shared, class Body>
void for_each_row_sharing(const char* label, int64_t rows, const Body& body) {
  for_each(label, rows, [body](int64_t row) {
    Shared shared;
    body(Lanes{}, shared, row);
  });
}

template <class F>
void share_out(const Lanes& /*lanes*/, int count, const F& f) {
  for (int j = 0; j < count; ++j) f(j);
}

#endif

/// A query and a gallery row, counted within a tile.
struct Pair {
  int64_t query;
  int64_t gallery;
};

/// The places of a row that a team is working on, in its shared memory and in no particular order.
struct Picked {
  static constexpr int kCapacity = 256;
  static constexpr int kScoredTogether = 32;

  int count;
  int places[kCapacity];
  double scores[kCapacity];
  double sums[kScoredTogether][kPartialSums + 1];  ///< the padding spreads a column over the memory's banks
};

/// Fills picked.places with the j in [0, count) that pass `test`, and calls visit(how many) on all lanes. If they do
/// not fit, it does so for one stretch of the range after another. Only `visit` may change what `test` answers.
template <class Test, class Visit>
KOKKOS_INLINE_FUNCTION void pick(const Lanes& lanes, Picked& picked, int count, const Test& test, const Visit& visit) {
  int stretch = count;
  for (int base = 0; base < count;) {
    const int width = smaller(stretch, count - base);
    const int passing = lanes.count(width, [&](int j) { return test(base + j); });
    if (passing > Picked::kCapacity) {
      stretch = larger(width / (passing / Picked::kCapacity + 1), int{Picked::kCapacity});
      continue;
    }
    if (passing > 0) {
      lanes.once([&] { picked.count = 0; });
      share_out(lanes, width, [&](int j) {
        if (test(base + j)) picked.places[Kokkos::atomic_fetch_add(&picked.count, 1)] = base + j;
      });
      visit(passing);
    }
    base += width;
    if (passing < Picked::kCapacity / 4 && stretch < count / 2) stretch *= 2;
  }
}

/// Fills picked.scores with the exact scores of pair_at(place), for the first `count` of picked.places. Each of a dot
/// product's interleaved sums has its own lane, so that neighbouring lanes read neighbouring values.
template <class PairAt>
KOKKOS_INLINE_FUNCTION void score_picked(const Lanes& lanes, Picked& picked, int count, const PairsView& pairs,
                                         const PairAt& pair_at) {
  for (int first = 0; first < count; first += Picked::kScoredTogether) {
    const int together = smaller(count - first, int{Picked::kScoredTogether});
    share_out(lanes, together * kPartialSums, [&](int at) {
      const Pair pair = pair_at(picked.places[first + at / kPartialSums]);
      picked.sums[at / kPartialSums][at % kPartialSums] =
          pairs.partial_sum(pair.query, pair.gallery, at % kPartialSums);
    });
    share_out(lanes, together, [&](int at) {
      const Pair pair = pair_at(picked.places[first + at]);
      picked.scores[first + at] = pairs.score_from(picked.sums[at], pair.query, pair.gallery);
    });
  }
}

/// The same within a tile, which may have the exact scores already.
template <class Screened, class PairAt>
KOKKOS_INLINE_FUNCTION void score_picked_in_tile(const Lanes& lanes, Picked& picked, int count,
                                                 const TileView<Screened>& tile, const PairAt& pair_at) {
  if (tile.exact == nullptr) return score_picked(lanes, picked, count, tile, pair_at);
  share_out(lanes, count, [&](int at) {
    const Pair pair = pair_at(picked.places[at]);
    picked.scores[at] = tile.exact[pair.query * tile.gallery.count + pair.gallery];
  });
}

}  // namespace throng::kernels
