// How a GPU's threads share a pass over BatchNorm's matrix, and how they add up each channel's sums.
//
// The columns are cut into strips of 128 bytes, a cache line. A block takes one strip: 8 threads across it with 16
// bytes each, and 32 threads down. A thread so keeps its channels, whose coefficients and sums stay in its registers. A
// strip has as many blocks as the GPU can hold at once, and they take turns at its rows.
//
// Sums take no atomics, so they repeat. A thread adds its rows, a block its threads, and a second launch the blocks.
#pragma once

#include "kernels/blocks.hpp"
#include "kernels/network/batch_norm_channels.hpp"
#include "kernels/packs.hpp"

namespace throng::kernels::gpu_norm {

/// With 2, 3 or 4 blocks on a multiprocessor, a thread can have 128, 80 or 64 registers.
constexpr int kMostResident = 4;
constexpr int kMostSums = 3;

template <class Pack>
struct Grid {
  static constexpr int kAcross = Pack::kSize > 1 ? 8 : 32;  ///< threads
  static constexpr int kDown = kBlockThreads / kAcross;
  static constexpr int kStripChannels = kAcross * Pack::kSize;

  /// The GPU runs `resident_blocks` at once.
  Grid(const Buffer& x, int resident_blocks)
      : rows(x.rows),
        channels(static_cast<int>(x.columns)),
        strips(static_cast<int>(ceil_div(channels, kStripChannels))),
        blocks_per_strip(
            static_cast<int>(larger<int64_t>(1, smaller<int64_t>(ceil_div(rows, kDown), resident_blocks / strips)))) {}

  int blocks() const { return strips * blocks_per_strip; }
  int64_t rows_at_once() const { return int64_t{blocks_per_strip} * kDown; }

  int64_t rows;
  int channels;
  int strips;
  int blocks_per_strip;
};

/// The scratch holds the pivots, [channels], and then each block's sums, [blocks_per_strip, kSums, channels].
inline int64_t scratch_size(int64_t channels) {
  const int64_t widest_strip = Grid<WidePack<Float16>>::kStripChannels;
  return channels + kMostSums * larger(channels, multiprocessors() * kMostResident * widest_strip);
}
inline float* pivots_of(const Norm& norm) { return norm.scratch.as<float>(); }
inline float* block_sums_of(const Norm& norm) { return norm.scratch.as<float>() + norm.x.columns; }

/// One thread's sums for one channel.
using Sums = Floats<kMostSums>;

/// The kernel that takes a Pass over the matrix. A Pass has:
///   Pack, Loaded          what it loads with, and all that it loads at one place
///   kSums                 how many sums it takes for each channel
///   kRowsAhead            how many places a thread loads before it uses the first, so that enough is under way
///   kResident             how many of its blocks the registers of a multiprocessor hold
///   kFromEnd              whether it starts at the last row
///   prepare(c, is_first)  gives a Channel. `is_first` holds in one of the blocks that call it for that channel
///   load(at)              gives the Loaded from element `at` on
///   use(at, loaded, channels, sums)   with a Channel and the Sums for each element of a pack
template <class Pass>
struct Sweep {
  using Pack = typename Pass::Pack;
  static constexpr int kAcross = Grid<Pack>::kAcross;
  static constexpr int kDown = Grid<Pack>::kDown;
  static constexpr int kStripChannels = Grid<Pack>::kStripChannels;
  static_assert(Pass::kResident <= kMostResident);

  /// The order of the indices, and the padding, put what a warp's threads access together in different banks.
  struct Shared {
    Channel channels[Pack::kSize][kAcross];
    float sums[Pass::kSums > 0 ? Pass::kSums : 1][Pack::kSize][kBlockThreads + kAcross];
  };

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Block<Shared>& block) const {
    Shared& shared = block.shared;
    const int turn = block.index() / grid.strips;
    const int first_channel = block.index() % grid.strips * kStripChannels;
    const int width = smaller(grid.channels - first_channel, int{kStripChannels});
    block.each(width, [&](int c) {
      shared.channels[c % Pack::kSize][c / Pack::kSize] = pass.prepare(first_channel + c, turn == 0);
    });
    block.each(kBlockThreads, [&](int thread) {
      const int across = thread % kAcross;
      const int down = thread / kAcross;
      if (across * Pack::kSize >= width) return;
      Channel channels[Pack::kSize];
      for (int i = 0; i < Pack::kSize; ++i) channels[i] = shared.channels[i][across];
      Sums sums[Pack::kSize] = {};
      walk(turn * kDown + down, first_channel + across * Pack::kSize, channels, sums);
      for (int which = 0; which != Pass::kSums; ++which) {
        for (int i = 0; i < Pack::kSize; ++i) shared.sums[which][i][thread] = sums[i][which];
      }
    });
    if constexpr (Pass::kSums > 0) {
      block.each(Pass::kSums * kStripChannels, [&](int thread) {
        const int which = thread / kStripChannels;
        const int i = thread % kStripChannels / kAcross;
        const int across = thread % kAcross;
        const int c = across * Pack::kSize + i;
        if (c >= width) return;
        Floats<4> parts{};
        for (int down = 0; down < kDown; ++down) parts[down % 4] += shared.sums[which][i][down * kAcross + across];
        block_sums[(turn * Pass::kSums + which) * grid.channels + first_channel + c] =
            (parts[0] + parts[1]) + (parts[2] + parts[3]);
      });
    }
  }

  /// One thread's rows, for the pack at `column`.
  KOKKOS_FORCEINLINE_FUNCTION void walk(int first_row, int column, const Channel* channels, Sums* sums) const {
    int64_t at = (Pass::kFromEnd ? grid.rows - 1 - first_row : first_row) * int64_t{grid.channels} + column;
    int left = whole_turns + (first_row < last_turn_rows ? 1 : 0);
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (; left > 0; left -= Pass::kRowsAhead, at += Pass::kRowsAhead * step) {
      typename Pass::Loaded loaded[Pass::kRowsAhead] = {};
      for (int k = 0; k < Pass::kRowsAhead; ++k) {
        if (k < left) loaded[k] = pass.load(at + k * step);
      }
      for (int k = 0; k < Pass::kRowsAhead; ++k) {
        if (k < left) pass.use(at + k * step, loaded[k], channels, sums);
      }
    }
  }

  Pass pass;
  Grid<Pack> grid;
  float* block_sums;
  int64_t step;        ///< the elements from one of a thread's rows to its next
  int whole_turns;     ///< the rows that every thread has
  int last_turn_rows;  ///< the rows that are left after those
};

template <class Pass>
void sweep(const char* label, const Norm& norm, const Pass& pass) {
  const Grid<typename Pass::Pack> grid(norm.x, multiprocessors() * Pass::kResident);
  const int64_t rows_at_once = grid.rows_at_once();
  for_each_block<Pass::kResident>(
      label, grid.blocks(),
      Sweep<Pass>{pass, grid, block_sums_of(norm), (Pass::kFromEnd ? -1 : 1) * rows_at_once * grid.channels,
                  static_cast<int>(grid.rows / rows_at_once), static_cast<int>(grid.rows % rows_at_once)});
}

/// The kernel that adds up the blocks' sums in fp64, and gives each channel's to `totals`.
template <class Totals>
struct AddBlocks {
  static constexpr int kAcross = 8;  ///< channels: a 32-byte sector of their sums
  static constexpr int kDown = kBlockThreads / kAcross;
  static constexpr int kSums = Totals::kSums;

  struct Shared {
    double sums[kSums][kDown][kAcross];
  };

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Block<Shared>& block) const {
    Shared& shared = block.shared;
    const int first_channel = block.index() * kAcross;
    const int width = smaller(totals.channels - first_channel, int{kAcross});
    block.each(kBlockThreads, [&](int thread) {
      const int across = thread % kAcross;
      const int down = thread / kAcross;
      if (across >= width) return;
      double sums[kSums] = {};
      for (int turn = down; turn < turns; turn += kDown) {
        const float* from = block_sums + (turn * kSums * totals.channels + first_channel + across);
        for (int which = 0; which < kSums; ++which) sums[which] += from[int64_t{which} * totals.channels];
      }
      for (int which = 0; which < kSums; ++which) shared.sums[which][down][across] = sums[which];
    });
    block.each(width, [&](int across) {
      double sums[kSums] = {};
      for (int down = 0; down < kDown; ++down) {
        for (int which = 0; which < kSums; ++which) sums[which] += shared.sums[which][down][across];
      }
      if constexpr (kSums == 2) {
        totals(first_channel + across, sums[0], sums[1]);
      } else {
        totals(first_channel + across, sums[0], sums[1], sums[2]);
      }
    });
  }

  Totals totals;
  const float* block_sums;  ///< [turns, kSums, channels]
  int turns;
};

/// A pass that takes sums, and the launch that finishes them.
template <class Pass, class Totals>
void sweep_and_add(const char* label, const Norm& norm, const Pass& pass, const Totals& totals) {
  static_assert(Pass::kSums == Totals::kSums);
  sweep(label, norm, pass);
  const Grid<typename Pass::Pack> grid(norm.x, multiprocessors() * Pass::kResident);
  for_each_block<kMostResident>("norm: totals", static_cast<int>(ceil_div(grid.channels, AddBlocks<Totals>::kAcross)),
                                AddBlocks<Totals>{totals, block_sums_of(norm), grid.blocks_per_strip});
}

}  // namespace throng::kernels::gpu_norm
