// A screen computes a tile of approximate scores by a cheap matrix product. A pair is in doubt if the product's error
// bound leaves its outcome open, and only such pairs are scored exactly.
#pragma once

#include <array>
#include <functional>

#include "comm/collectives.hpp"
#include "device/array.hpp"
#include "device/product.hpp"
#include "kernels/search/retrieval.hpp"
#include "search/sweep_plan.hpp"

namespace throng {

/// From the coarsest to the finest. A search uses at most one of the first two. kPrepared multiplies by the device's
/// PreparedFactor, which only a CPU has. kExact scores every pair exactly, in fp64.
enum class ScreenKind { kBFloat16, kPrepared, kFloat32, kExact };

/// A number for each ScreenKind.
using ScreenCounts = std::array<int64_t, 4>;

ScreenKind fastest_screen(Space space);

/// How far the product of two unit rows may lie from their exact score, before it is rounded to the result's type.
double screen_error(ScreenKind kind, int64_t dimensions);

/// Collectors score the pairs in doubt themselves, so any screen gives the same results. They also count those pairs.
/// After a tile with too many, the next tiles get a finer screen, and the cheaper one is tried again at growing
/// intervals. So a collapsed model, whose scores all tie, costs no more than kExact does.
///
/// A GPU's count could be read only by waiting. So there a screen is on trial for its first tile alone, and after that
/// is judged once for each block of queries, when the host waits anyway.
class Screen {
 public:
  /// Gets a tile, and the rows of the block of queries that it covers.
  using Collect = std::function<void(const kernels::Tile& tile, Range rows)>;

  /// The host waits for the device through `collectives`.
  Screen(ScreenKind cheapest, const SweepPlan& plan, int64_t dimensions, const Device& device,
         Collectives& collectives);

  void set_queries(const kernels::Rows& block);
  /// Scores the block of queries against `columns`, which are at most as many gallery rows as a tile is wide.
  void scan(const kernels::Rows& columns, bool same_set, const Collect& collect);
  /// Waits for the device, and chooses the next screen by the doubts of the tiles since the last call.
  void wait_and_adapt();

  /// How many tiles each ScreenKind has formed.
  const ScreenCounts& tiles() const { return tiles_; }

 private:
  /// Queries or gallery rows, with copies in the types that the products take. Each copy is made on first use.
  struct Operand {
    kernels::Rows rows;
    std::array<Array, 2> copies;  ///< [capacity, dimensions], in bf16 and in fp32
    std::array<bool, 2> made{};

    Operand(int64_t capacity, int64_t dimensions, ScreenKind cheapest, const Device& device);
    void set(const kernels::Rows& new_rows);
    Buffer as(ScreenKind kind);
  };

  kernels::Tile form(Range rows, bool same_set);
  void adapt(bool too_many_doubts);
  void change_to(ScreenKind kind);

  Collectives& collectives_;
  ScreenKind cheapest_;
  ScreenKind kind_;
  int64_t tile_rows_;
  Operand queries_;
  Operand gallery_;
  PreparedFactor prepared_gallery_;
  Array screened_;  ///< [tile rows, tile columns] fp32, or bf16 in the same memory
  Array exact_;     ///< [tile rows, tile columns] fp64
  Array doubts_;    ///< [1] int64: the pairs in doubt that the collectors have counted
  Array staged_doubts_;
  int64_t judged_doubts_ = 0;
  int64_t unjudged_pairs_ = 0;
  int64_t unjudged_matches_ = 0;  ///< the doubts among those that no screen would spare
  bool is_on_trial_ = false;      ///< only ever on a GPU
  /// For each kind: how often it must be judged good before the cheaper one is tried.
  ScreenCounts patience_{1, 1, 1, 1};
  int64_t times_judged_good_ = 0;  ///< since the kind last changed
  ScreenCounts tiles_{};
};

}  // namespace throng
