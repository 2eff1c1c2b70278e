// Sorts more records than fit in memory: on one rank, or across ranks.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng {

using SortKey = std::array<uint64_t, 3>;

template <class T>
  requires std::is_trivially_copyable_v<T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

/// Removes a plain value from the front of `bytes`, which need not be aligned.
template <class T>
  requires std::is_trivially_copyable_v<T>
T take_front(Bytes& bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  bytes = bytes.subspan(sizeof(T));
  return value;
}

/// An external merge sort. Nothing here communicates.
class RecordSorter {
 public:
  /// The payload is valid during the call, and is not aligned.
  using Visit = std::function<void(const SortKey& key, Bytes payload)>;

  /// Holds at most `memory_bytes`, and one record. If the records need more, they go to a file that is created as
  /// `scratch`, which no other process may use, and is unlinked at once.
  RecordSorter(int64_t memory_bytes, Path scratch);

  /// The payload is the parts end to end.
  void add(const SortKey& key, std::initializer_list<Bytes> parts = {});
  int64_t size() const { return size_; }
  /// Visits all records by ascending key; those of one key come in no fixed order. Leaves the sorter empty.
  void drain(const Visit& visit);

 private:
  struct Held {
    SortKey key;
    int64_t offset;  ///< of its record in records_
  };
  /// A file of sorted runs.
  struct Runs {
    std::unique_ptr<PlainFile> file;
    std::vector<int64_t> offsets{0};  ///< [runs + 1]
  };

  void drain_held(const Visit& visit);
  /// Adds a run to `runs`, of the records that `produce` gives in order.
  void write_run(Runs& runs, const std::function<void(const Visit&)>& produce) const;

  int64_t memory_bytes_;
  Path scratch_;
  int64_t size_ = 0;
  std::string records_;
  std::vector<Held> held_;
  Runs runs_;
};

/// Records go to the rank that their sender names, and are sorted there.
class RoutedSorter {
 public:
  /// `scratch` is the same on all ranks, and each adds its number to it.
  RoutedSorter(const Communicator& ranks, int64_t memory_bytes, const Path& scratch);

  /// Holds the record until the next exchange(), so call that after every few MiB.
  void send(int64_t rank, const SortKey& key, std::initializer_list<Bytes> parts = {});
  /// Collective. However many ranks send to the same one, it receives a few MiB at a time.
  void exchange();
  /// What has arrived here. Using it takes no communication.
  RecordSorter& arrived() { return arrived_; }

 private:
  const Communicator& ranks_;
  std::vector<std::string> outgoing_;  ///< [ranks]
  RecordSorter arrived_;
};

}  // namespace throng
