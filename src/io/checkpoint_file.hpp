// A checkpoint: one HDF5 file of named global arrays with checksums, and a JSON header. Nothing in it is indexed by
// rank. docs/checkpoints.md lists the contents, and io/checkpoint_writer.hpp writes them.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "core/units.hpp"
#include "io/hdf5.hpp"

namespace throng {

constexpr int64_t kCheckpointVersion = 1;
/// A slab is some consecutive rows of an array. A rank writes at most this much at a time, unless a row is longer.
constexpr int64_t kCheckpointSlabBytes = 32 * kMiB;
/// What a rank reads at a time. It stays in the processor's cache while it is checked and copied.
constexpr int64_t kReadSlabBytes = 4 * kMiB;

/// Fills, or consumes, `rows` of a global array. `slab` is [rows.size(), columns] in host memory.
using RowVisitor = std::function<void(Range rows, Buffer slab)>;

/// `rows` in pieces of at most `slab_bytes`, or of one row where that is longer.
std::vector<Range> slabs_of(Range rows, int64_t row_bytes, int64_t slab_bytes);

/// Host memory for one slab at a time.
class SlabMemory {
 public:
  /// Valid until the next call.
  Buffer slab(DType type, int64_t rows, int64_t columns);

 private:
  std::vector<std::byte> bytes_;
};

/// The part of an array's checksum that `rows` give. The parts add up modulo 2^64, however ranks divide the rows.
uint64_t checksum_of(Range rows, const Buffer& slab);

/// Adds the header and the attributes that make `file` a checkpoint.
void write_header(const h5::File& file, const nlohmann::json& header);

/// Reads on one rank and never communicates, so that a damaged file cannot leave ranks waiting for each other.
class CheckpointReader {
 public:
  /// Throws an InputError if `path` is no whole checkpoint of a version that this program knows.
  explicit CheckpointReader(const Path& path);

  const nlohmann::json& header() const { return header_; }
  const Path& path() const { return file_.path(); }
  bool has(const std::string& name) const { return header_.at("checksums").contains(name); }
  std::vector<std::string> names() const;
  std::vector<int64_t> shape(const std::string& name) const { return array(name).shape(); }
  DType type(const std::string& name) const;

  /// Hands `rows` to `take` in slabs of the stored type, and returns their part of the checksum.
  uint64_t read(const std::string& name, Range rows, const RowVisitor& take) const;
  /// Throws unless `sum`, the wrapping sum of the parts of all rows, is the stored checksum.
  void verify(const std::string& name, uint64_t sum) const;
  /// A whole array, verified, into host memory of its type and size.
  void read_whole(const std::string& name, Buffer to) const;
  /// Reads every array, and throws if one fails its checksum.
  void verify_all() const;

 private:
  void read_header();
  h5::Dataset array(const std::string& name) const;

  h5::File file_;
  nlohmann::json header_;
};

Path checkpoint_path(const Path& run_folder, int64_t step);
/// The step in a name that checkpoint_path() gives, and -1 for any other name.
int64_t checkpoint_step(const Path& path);
/// A run folder's checkpoints, newest first. Throws if the folder is there but cannot be listed.
std::vector<Path> list_checkpoints(const Path& run_folder);
bool is_checkpoint(const Path& path);

/// What is wrong with the bytes of `path`, or nothing if it is a whole checkpoint. Throws where that cannot be told:
/// if the system does not deliver the bytes, or if they are of a later version of the format.
std::optional<std::string> find_damage(const Path& path);

}  // namespace throng
