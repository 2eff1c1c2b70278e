// Sends plain values to the ranks that count them.
#pragma once

#include <cstring>
#include <vector>

#include "comm/communicator.hpp"

namespace throng::census {

/// Rank r gets each rank's `outgoing[r]`, which is left empty. Collective.
template <class T>
std::vector<T> route(const Communicator& ranks, std::vector<std::vector<T>>& outgoing) {
  std::vector<T> values;
  std::vector<int64_t> send_bytes;
  for (std::vector<T>& for_rank : outgoing) {
    values.insert(values.end(), for_rank.begin(), for_rank.end());
    send_bytes.push_back(std::ssize(for_rank) * sizeof(T));
    for_rank.clear();
  }
  std::vector<std::byte> received;
  ranks.all_to_all(std::as_bytes(std::span(values)), send_bytes, received);
  values.resize(received.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), received.data(), received.size());
  return values;
}

}  // namespace throng::census
