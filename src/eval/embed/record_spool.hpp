// Records that wait on a rank in the order in which they came, in fixed memory.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng {

/// What a command without an output names its scratch files after, in TMPDIR. Each rank gets another name.
Path temporary_scratch();

/// Records are kept in slabs of a few MiB. Those that are handed over are not aligned, and last for the call.
class RecordSpool {
 public:
  /// All slabs but the last go to a file named like `scratch`, which is unlinked at once. `ranks` must outlive it.
  RecordSpool(const Communicator& ranks, const Path& scratch);

  /// The record is the parts end to end.
  void add(std::initializer_list<Bytes> parts);
  int64_t size() const { return size_; }

  /// Collective. Visits this rank's slabs, and then empty ones, so that `visit` is called equally often on all ranks.
  void visit_slabs(const std::function<void(int64_t slab, const std::vector<Bytes>& records)>& visit) const;
  /// Collective. Rank 0 visits the records of all ranks, in rank order.
  void visit_on_root(const std::function<void(Bytes record)>& visit) const;

 private:
  int64_t slabs() const { return std::ssize(written_) + (last_.empty() ? 0 : 1); }
  std::string slab(int64_t index) const;

  const Communicator& ranks_;
  Path scratch_;
  std::unique_ptr<PlainFile> file_;
  std::vector<Range> written_;  ///< each slab's bytes in the file
  std::string last_;
  int64_t size_ = 0;
};

}  // namespace throng
