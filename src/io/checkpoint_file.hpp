// A checkpoint: one HDF5 file of named global arrays with checksums, and a JSON header. Nothing in it is indexed by
// rank. docs/checkpoints.md lists the contents.
#pragma once

#include <functional>
#include <future>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "core/units.hpp"
#include "io/hdf5.hpp"

namespace throng {

constexpr int64_t kCheckpointVersion = 1;
/// The most that a rank stages at a time, unless one row is longer.
constexpr int64_t kCheckpointSlabBytes = 32 * kMiB;

/// Fills, or takes, some rows of a global array in host memory.
using RowVisitor = std::function<void(Range rows, Buffer slab)>;

/// Every call is collective, with the same names and shapes on all ranks.
class CheckpointWriter {
 public:
  CheckpointWriter(const Communicator& ranks, const Path& path);

  const Communicator& ranks() const { return ranks_; }

  /// This rank gives the rows `mine`; together the ranks give each row once.
  void write(const std::string& name, DType type, const std::vector<int64_t>& shape, Range mine,
             const RowVisitor& fill);

  /// Stores rank 0's header, syncs, reads all back, and renames the file into place. Until then `path` is untouched.
  void commit(nlohmann::json header);

 private:
  struct Part {
    std::string name;
    Range rows;
    uint64_t sum;
  };

  void keep_disk_busy();
  bool reads_back() const;

  const Communicator& ranks_;
  std::optional<PendingFile> pending_;  ///< on rank 0
  std::optional<h5::File> file_;
  nlohmann::json checksums_ = nlohmann::json::object();
  std::vector<Part> parts_;  ///< what this rank wrote
  std::vector<std::byte> slab_;
  std::future<void> syncing_;
};

/// Reads on one rank and never communicates, so that a damaged file cannot leave ranks waiting for each other.
class CheckpointReader {
 public:
  /// Throws an InputError if `path` is no whole checkpoint of a version that this program knows.
  explicit CheckpointReader(const Path& path);

  const nlohmann::json& header() const { return header_; }
  const Path& path() const { return file_.path(); }
  bool has(const std::string& name) const { return header_.at("checksums").contains(name); }
  std::vector<std::string> names() const;
  std::vector<int64_t> shape(const std::string& name) const { return file_.dataset(name).shape(); }
  DType type(const std::string& name) const;

  /// Hands `rows` to `take` in slabs of the stored type, and returns their part of the checksum.
  uint64_t read(const std::string& name, Range rows, const RowVisitor& take) const;
  /// Throws unless `sum`, the wrapping sum of the parts of all rows, is the stored checksum.
  void verify(const std::string& name, uint64_t sum) const;
  /// A whole array, verified, into host memory of its type and size.
  void read_whole(const std::string& name, Buffer to) const;

 private:
  h5::File file_;
  nlohmann::json header_;
};

Path checkpoint_path(const Path& run_folder, int64_t step);
/// The step in a name that checkpoint_path() gives, and -1 for any other name.
int64_t checkpoint_step(const Path& path);
/// A run folder's checkpoints, newest first.
std::vector<Path> list_checkpoints(const Path& run_folder);
bool is_checkpoint(const Path& path);
/// Throws if `path` is from a later version of the format, and passes over any other fault.
void refuse_newer_checkpoint(const Path& path);

}  // namespace throng
