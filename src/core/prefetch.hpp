#pragma once

#include <cstdint>

#include "core/portable.hpp"

namespace throng {

/// Asks a CPU for values that are needed soon, and that lie where it would not guess. A GPU needs no asking.
template <class T>
THRONG_PORTABLE void prefetch([[maybe_unused]] const T* first, [[maybe_unused]] int64_t count) {
#ifndef __CUDA_ARCH__
  for (int64_t at = 0; at < count; at += 64 / sizeof(T)) __builtin_prefetch(first + at);
#endif
}

/// The same for kilobytes at once from main memory: the L2 cache can wait for more lines at a time than the L1.
template <class T>
THRONG_PORTABLE void prefetch_into_l2([[maybe_unused]] const T* first, [[maybe_unused]] int64_t count) {
#ifndef __CUDA_ARCH__
  for (int64_t at = 0; at < count; at += 64 / sizeof(T)) __builtin_prefetch(first + at, /*rw=*/0, /*locality=*/2);
#endif
}

}  // namespace throng
