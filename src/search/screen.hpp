// Forms tiles of scores, in the lowest precision that leaves few pairs in doubt.
#pragma once

#include <array>
#include <functional>

#include "device/array.hpp"
#include "device/cpu/int16_product.hpp"
#include "kernels/search/retrieval.hpp"
#include "search/sweep_plan.hpp"

namespace throng {

/// From the coarsest to the finest. A search uses at most one of the first two, and kInt16 only on a CPU. kExact
/// computes every pair by the definition.
enum class ScreenKind { kBFloat16, kInt16, kFloat32, kExact };

/// A number for each ScreenKind.
using ScreenCounts = std::array<int64_t, 4>;

ScreenKind fastest_screen(Space space);

/// How far the product of two unit rows may lie from their score, before it is rounded to its own type.
double screen_error(ScreenKind kind, int64_t dimensions);

/// Collectors settle every doubt themselves, so any screen gives the same results. They also count their doubts. After
/// a tile with too many, the next ones get a finer screen, and the cheaper one is tried again at growing intervals. So
/// a collapsed model, whose scores all tie, costs what kExact does.
class Screen {
 public:
  /// Gets a tile, and the rows of the block of queries that it covers.
  using Collect = std::function<void(const kernels::Tile& tile, Range rows)>;

  Screen(ScreenKind cheapest, const SweepPlan& plan, int64_t dimensions, const Device& device);

  void set_queries(const kernels::Rows& block);
  /// Scores the block against `columns`, of which there are at most a tile's.
  void scan(const kernels::Rows& columns, bool same_set, const Collect& collect);

  /// How many tiles each ScreenKind has formed.
  const ScreenCounts& tiles() const { return tiles_; }

 private:
  /// Rows in the two types that a product takes, each made when first wanted.
  struct Operand {
    kernels::Rows rows;
    std::array<Array, 2> copies;
    std::array<bool, 2> made{};

    Operand(int64_t capacity, int64_t dimensions, ScreenKind cheapest, const Device& device);
    void set(const kernels::Rows& new_rows);
    Buffer as(ScreenKind kind);
  };

  kernels::Tile form(Range rows, bool same_set);
  void adapt(int64_t rows, int64_t columns);

  ScreenKind cheapest_;
  ScreenKind kind_;
  int64_t tile_rows_;
  Operand queries_;
  Operand gallery_;
  Int16Factor rounded_gallery_;
  Array screened_;
  Array exact_;
  Array doubts_;
  int64_t doubts_so_far_ = 0;
  /// For each kind: how many tiles it forms before the cheaper one is tried.
  ScreenCounts patience_{1, 1, 1, 1};
  int64_t tiles_of_kind_ = 0;
  ScreenCounts tiles_{};
};

}  // namespace throng
