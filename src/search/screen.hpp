// A screen computes a tile of approximate scores by a cheap matrix product. A pair is in doubt if the product's error
// bound leaves its outcome open, and only such pairs are scored exactly.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "comm/collectives.hpp"
#include "device/array.hpp"
#include "device/int8_rows.hpp"
#include "device/product.hpp"
#include "kernels/search/retrieval.hpp"
#include "search/sweep_plan.hpp"

namespace throng {

/// From the coarsest to the finest. A search uses at most one of kBFloat16 and kPrepared. Only a CPU has kInt8, and
/// kPrepared, which multiplies by the device's PreparedFactor. kExact scores every pair exactly, in fp64.
enum class ScreenKind { kInt8, kBFloat16, kPrepared, kFloat32, kExact };

/// A number for each ScreenKind.
using ScreenCounts = std::array<int64_t, 5>;

ScreenKind fastest_screen(Space space, int64_t dimensions);

/// How far the product of two unit rows may lie from their exact score, before it is rounded to the result's type.
/// For kInt8 that leaves out the rounding of the rows, which is measured for each tile.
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

  bool starts_in_int8() const { return ladder_.front() == ScreenKind::kInt8; }
  /// How many tiles each ScreenKind has formed.
  const ScreenCounts& tiles() const { return tiles_; }

 private:
  /// Queries or gallery rows, with copies in the types that the products take. Each copy is made on first use.
  struct Operand {
    kernels::Rows rows;
    std::array<Array, 2> copies;  ///< [capacity, dimensions], in bf16 and in fp32
    Int8Rows bytes;
    std::array<bool, std::tuple_size_v<ScreenCounts>> made{};  ///< for each ScreenKind

    Operand(int64_t capacity, int64_t dimensions, const std::vector<ScreenKind>& kinds, const Device& device);
    void set(const kernels::Rows& new_rows);
    /// Whether the copy for `kind` has yet to be made, which the caller then does.
    bool is_first_use(ScreenKind kind);
    /// In bf16 for kBFloat16, and in fp32 for kFloat32.
    Buffer as(ScreenKind kind);
    const Int8Rows& as_int8();
  };

  int64_t next_tile_rows() const;
  kernels::Tile form(Range rows, bool same_set);
  void adapt(bool too_many_doubts);
  void change_to(size_t rung);
  ScreenKind kind() const { return ladder_[rung_]; }

  Collectives& collectives_;
  std::vector<ScreenKind> ladder_;  ///< the kinds that this search may use, from the cheapest to kExact
  size_t rung_ = 0;                 ///< the place there of the kind in use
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
  ScreenCounts patience_{1, 1, 1, 1, 1};
  int64_t times_judged_good_ = 0;  ///< since the kind last changed
  ScreenCounts tiles_{};
};

}  // namespace throng
