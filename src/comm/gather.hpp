// Joining what the ranks hold on the host.
#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "comm/communicator.hpp"

namespace throng {

/// Every rank's rows of `columns` plain values, in rank order. Collective.
template <class T>
std::vector<T> gather_rows(const Communicator& ranks, const std::vector<T>& mine, int64_t columns = 1) {
  const std::vector<int64_t> rows = ranks.all_gather(std::ssize(mine) / columns);
  std::vector<T> all(std::accumulate(rows.begin(), rows.end(), int64_t{0}) * columns);
  ranks.all_gather(host_buffer(std::as_bytes(std::span(mine)), columns * sizeof(T)),
                   host_buffer(std::as_writable_bytes(std::span(all)), columns * sizeof(T)), rows);
  return all;
}

}  // namespace throng
