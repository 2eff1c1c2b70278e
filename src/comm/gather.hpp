// Joining what the ranks hold on the host.
#pragma once

#include <cstring>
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

/// As gather_rows(), but only rank 0 gets the values, and the others get none. Collective.
template <class T>
std::vector<T> gather_on_root(const Communicator& ranks, const std::vector<T>& mine) {
  std::vector<int64_t> send_bytes(ranks.size());
  send_bytes[0] = std::ssize(mine) * sizeof(T);
  std::vector<std::byte> received;
  ranks.all_to_all(std::as_bytes(std::span(mine)), send_bytes, received);
  std::vector<T> all(received.size() / sizeof(T));
  if (!all.empty()) std::memcpy(all.data(), received.data(), received.size());
  return all;
}

}  // namespace throng
