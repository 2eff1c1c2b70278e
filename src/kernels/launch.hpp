// How kernels are launched, so that one source reads coalesced on a GPU and vectorises on a CPU. Only this folder's
// .cpp files include it. It keeps to what Kokkos 3.4 to 5 share.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>

#include "core/buffer.hpp"
#include "core/launches.hpp"
#include "simulator/simulator.hpp"

#ifdef KOKKOS_ENABLE_CUDA
#define THRONG_KERNELS_ON_GPU
#define THRONG_TEAM_KERNELS  // the tests also define it on a CPU, to run the GPU's loops
#endif

namespace throng::kernels {

using ExecutionSpace = Kokkos::DefaultExecutionSpace;
const ExecutionSpace& execution_space();

template <class T>
using Matrix = Kokkos::View<T**, Kokkos::LayoutRight, ExecutionSpace::memory_space, Kokkos::MemoryUnmanaged>;

template <class T>
Matrix<T> matrix(const Buffer& buffer) {
  return Matrix<T>(buffer.as<T>(), buffer.rows, buffer.columns);
}

template <class T>
KOKKOS_INLINE_FUNCTION T larger(T a, T b) {
  return a > b ? a : b;
}

template <class T>
KOKKOS_INLINE_FUNCTION T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class T>
KOKKOS_INLINE_FUNCTION T clamped(T value, T low, T high) {
  return value < low ? low : (value > high ? high : value);  // a NaN stays one
}

/// Calls `visit` with a value of the type that `type` names: float, BFloat16 or Float16. nvcc allows no kernel inside a
/// generic lambda, so `visit` only forwards to a function template.
template <class Visitor>
void with_float_type(DType type, Visitor visit) {
  if (type == DType::kBFloat16) return visit(BFloat16{});
  if (type == DType::kFloat16) return visit(Float16{});
  visit(float{});
}

template <class Policy, class Body>
void run_in_parallel(const char* label, const Policy& policy, const Body& body) {
#ifdef THRONG_TEAM_KERNELS
  // Without the hint, Kokkos passes a body of 512 bytes or more through constant memory, and the host then waits for
  // the previous kernel that used that memory.
  using Kokkos::Experimental::WorkItemProperty;
  Kokkos::parallel_for(label, Kokkos::Experimental::require(policy, WorkItemProperty::HintLightWeight), body);
#else
  Kokkos::parallel_for(label, policy, body);
#endif
}

/// On a GPU, real or simulated, the body runs later, and in a graph it runs again in every step.
template <class Policy, class Body>
void launch(const char* label, const Policy& policy, const Body& body) {
#ifdef THRONG_KERNELS_ON_GPU
  count_launches();
#else
  if (simulator::is_open()) return simulator::launch([=] { run_in_parallel(label, policy, body); });
#endif
  run_in_parallel(label, policy, body);
}

/// Runs body(i) for every i in [0, count).
template <class Body>
void for_each(const char* label, int64_t count, const Body& body) {
  launch(label, Kokkos::RangePolicy<ExecutionSpace, Kokkos::IndexType<int64_t>>(execution_space(), 0, count), body);
}

// Lanes are the workers on one row: a block of GPU threads, or one core's vector lanes. All of them run a row's body.
//   each(n, f)   calls f(j) for j in [0, n), in any order
//   sum(n, f)    the sum of the floats f(j), on every lane; f may also write element j
//   scalar_sum   the same, for an f that a CPU cannot vectorise
//   max(n, f)    likewise their maximum
//   count(n, f)  how many of the f(j) are true
//   once(f)      calls f() on one lane, after all lanes' earlier reads and before their later ones
// An f should not branch on j, or Clang loads 16-bit values one at a time.
#ifdef THRONG_TEAM_KERNELS

class Lanes {
 public:
  using Team = Kokkos::TeamPolicy<ExecutionSpace>::member_type;
  KOKKOS_INLINE_FUNCTION explicit Lanes(const Team& team) : team_(team) {}

  template <class F>
  KOKKOS_INLINE_FUNCTION void each(int count, const F& f) const {
    Kokkos::parallel_for(Kokkos::TeamVectorRange(team_, count), f);
    team_.team_barrier();
  }
  template <class F>
  KOKKOS_INLINE_FUNCTION float sum(int count, const F& f) const {
    float total = 0;
    Kokkos::parallel_reduce(Kokkos::TeamVectorRange(team_, count), [&](int j, float& part) { part += f(j); }, total);
    team_.team_barrier();
    return total;
  }
  template <class F>
  KOKKOS_INLINE_FUNCTION float scalar_sum(int count, const F& f) const {
    return sum(count, f);
  }

  template <class F>
  KOKKOS_INLINE_FUNCTION float max(int count, const F& f) const {
    float most = 0;
    Kokkos::parallel_reduce(
        Kokkos::TeamVectorRange(team_, count), [&](int j, float& part) { part = larger(f(j), part); },
        Kokkos::Max<float>(most));
    team_.team_barrier();
    return most;
  }
  template <class F>
  KOKKOS_INLINE_FUNCTION int count(int size, const F& f) const {
    int total = 0;
    Kokkos::parallel_reduce(
        Kokkos::TeamVectorRange(team_, size), [&](int j, int& part) { part += f(j) ? 1 : 0; }, total);
    team_.team_barrier();
    return total;
  }
  template <class F>
  KOKKOS_INLINE_FUNCTION void once(const F& f) const {
    team_.team_barrier();
    Kokkos::single(Kokkos::PerTeam(team_), f);
    team_.team_barrier();
  }

 private:
  const Team& team_;
};

template <class Body>
struct RowOfTeam {
  Body body;
  KOKKOS_INLINE_FUNCTION void operator()(const Lanes::Team& team) const { body(Lanes(team), team.league_rank()); }
};

/// Runs body(lanes, row) for every row in [0, rows).
template <class Body>
void for_each_row(const char* label, int64_t rows, const Body& body) {
#ifdef THRONG_KERNELS_ON_GPU
  const int threads = 4;
  const int vector_length = 32;
#else
  const int threads = smaller(2, execution_space().concurrency());
  const int vector_length = 1;
#endif
  if (rows == 0) return;
  launch(label, Kokkos::TeamPolicy<ExecutionSpace>(execution_space(), static_cast<int>(rows), threads, vector_length),
         RowOfTeam<Body>{body});
}

#else

class Lanes {
 public:
  template <class F>
  [[gnu::always_inline]] void each(int count, const F& f) const {
#pragma omp simd
    for (int j = 0; j < count; ++j) f(j);
  }
  template <class F>
  [[gnu::always_inline]] float sum(int count, const F& f) const {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (int j = 0; j < count; ++j) total += f(j);
    return total;
  }
  template <class F>
  float scalar_sum(int count, const F& f) const {
    float total = 0;
    for (int j = 0; j < count; ++j) total += f(j);
    return total;
  }

  template <class F>
  [[gnu::always_inline]] float max(int count, const F& f) const {
    // Floats are compared as integers of the same order, whose maximum vectorises without -ffast-math.
    int32_t most = ordered(reinterpret_bits<int32_t>(-3.4028235e38F));
#pragma omp simd reduction(max : most)
    for (int j = 0; j < count; ++j) most = larger(ordered(reinterpret_bits<int32_t>(f(j))), most);
    return reinterpret_bits<float>(ordered(most));
  }
  template <class F>
  [[gnu::always_inline]] int count(int size, const F& f) const {
    int total = 0;
#pragma omp simd reduction(+ : total)
    for (int j = 0; j < size; ++j) total += f(j) ? 1 : 0;
    return total;
  }
  template <class F>
  void once(const F& f) const {
    f();
  }

 private:
  static int32_t ordered(int32_t bits) { return bits ^ ((bits >> 31) & 0x7FFFFFFF); }
};

/// Runs body(lanes, row) for every row in [0, rows).
template <class Body>
void for_each_row(const char* label, int64_t rows, const Body& body) {
  for_each(label, rows, [body](int64_t row) __attribute__((flatten)) { body(Lanes{}, row); });
}

#endif

}  // namespace throng::kernels
