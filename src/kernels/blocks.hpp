// Kernels that are written for a GPU's blocks of threads, with shared memory. A CPU runs the same blocks, and plays
// their threads one after another. Only this folder's sources include it.
#pragma once

#include <cstring>

#include "kernels/launch.hpp"

namespace throng::kernels {

constexpr int kBlockThreads = 256;

/// The GPU's streaming multiprocessors. A simulated GPU has as many as an H100.
inline int multiprocessors() {
#ifdef THRONG_KERNELS_ON_GPU
  return execution_space().cuda_device_prop().multiProcessorCount;
#else
  return 132;
#endif
}

/// One block of kBlockThreads threads. Its work is a series of each() calls, between which the threads keep nothing but
/// what they have put in `shared`.
template <class Shared>
struct Block {
  using Team = Kokkos::TeamPolicy<ExecutionSpace>::member_type;

  /// Calls f(thread) for the first `threads` threads, all at once. No thread may read what another writes in the same
  /// call. All their writes are done before the next call starts.
  template <class F>
  KOKKOS_FORCEINLINE_FUNCTION void each(int threads, const F& f) const {
#ifdef THRONG_KERNELS_ON_GPU
    if (team.team_rank() < threads) f(team.team_rank());
#else
    if (threads > kBlockThreads) Kokkos::abort("a block has only kBlockThreads threads");
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, threads), f);
#endif
    team.team_barrier();
  }
  KOKKOS_FORCEINLINE_FUNCTION int index() const { return team.league_rank(); }

  const Team& team;
  Shared& shared;  ///< holds anything at first
};

template <class Body>
struct BlockOfTeam {
  using Shared = typename Body::Shared;
  static_assert(alignof(Shared) <= 16);

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const typename Block<Shared>::Team& team) const {
    const Block<Shared> block{team, *static_cast<Shared*>(team.team_shmem().get_shmem_aligned(sizeof(Shared), 16))};
#ifndef THRONG_KERNELS_ON_GPU
    // NaNs, so that a test notices a read of what no thread has written.
    block.each(1, [&](int /*thread*/) { std::memset(static_cast<void*>(&block.shared), 0xFF, sizeof(Shared)); });
#endif
    body(block);
  }

  Body body;
};

/// Runs body(Block<Body::Shared>) for each of `blocks` blocks. The compiler keeps to so few registers that kResident
/// blocks fit on a multiprocessor together.
template <int kResident, class Body>
void for_each_block(const char* label, int blocks, const Body& body) {
  constexpr size_t kSharedBytes = sizeof(typename Body::Shared) + 16;  // with room to align it
  constexpr size_t kOverheadBytes = 4096;                              // what Kokkos and the driver take for a block
  static_assert(kResident * (kSharedBytes + kOverheadBytes) <= size_t{96} * 1024, "GPUs since Volta have 96 KiB");
#if defined(THRONG_KERNELS_ON_GPU)
  const int threads = kBlockThreads;
#elif defined(THRONG_TEAM_KERNELS)
  const int threads = smaller(2, execution_space().concurrency());
#else
  const int threads = 1;
#endif
  Kokkos::TeamPolicy<ExecutionSpace, Kokkos::LaunchBounds<kBlockThreads, kResident>> policy(execution_space(), blocks,
                                                                                            threads);
  launch(label, policy.set_scratch_size(0, Kokkos::PerTeam(kSharedBytes)), BlockOfTeam<Body>{body});
}

}  // namespace throng::kernels
