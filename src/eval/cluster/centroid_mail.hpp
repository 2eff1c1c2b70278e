// Carries records to the ranks that hold the centroids which they concern.
#pragma once

#include <string>
#include <vector>

#include "comm/sparse_exchange.hpp"
#include "data/sorting/record_sorter.hpp"

namespace throng {

class CentroidMail {
 public:
  /// Collective.
  CentroidMail(const Communicator& ranks, int64_t centroids)
      : owners_(centroids, ranks.size()), exchange_(ranks), outgoing_(ranks.size()) {}

  /// The record is the parts end to end. It is held until deliver().
  void send(int64_t centroid, std::initializer_list<Bytes> parts) {
    std::string& records = outgoing_[owners_.owner(centroid)];
    records += as_text(bytes_of(centroid));
    for (const Bytes part : parts) records += as_text(part);
  }

  /// Calls receive(centroid, record) for each record that is for this rank, in no fixed order. All records must be
  /// `record_bytes` long, and none is aligned. A rank holds one sender's records at a time. Collective.
  template <class Receive>
  void deliver(size_t record_bytes, const Receive& receive) {
    std::vector<SparseExchange::Message> messages;
    for (int rank = 0; rank < std::ssize(outgoing_); ++rank) {
      if (!outgoing_[rank].empty()) messages.push_back({rank, as_bytes(outgoing_[rank])});
    }
    exchange_.exchange(messages, [&](Bytes records) {
      for (; !records.empty(); records = records.subspan(record_bytes)) {
        const auto centroid = take_front<int64_t>(records);
        receive(centroid, records.first(record_bytes));
      }
    });
    for (std::string& records : outgoing_) std::string().swap(records);
  }

 private:
  Partition owners_;
  SparseExchange exchange_;
  std::vector<std::string> outgoing_;  ///< [ranks]
};

}  // namespace throng
