// The HDF5 file of a clustering: `centroids` and `sizes` for each cluster, and `labels`, `scores` and maybe `names`
// for each row. Every function calls HDF5 on this thread.
#pragma once

#include <memory>

#include "eval/cluster/assignments.hpp"
#include "eval/cluster/centroid_shard.hpp"
#include "eval/cluster/row_stream.hpp"
#include "eval/retrieval/row_names.hpp"

namespace throng {

/// What the file without its names, and the scratch files of the assignments, take on the disk.
int64_t cluster_disk_bytes(const Embeddings& rows, int64_t centroids);

/// Collective.
void write_cluster_file(const Path& path, const RowStream& rows, const Assignments& assignments,
                        const CentroidShard& centroids, const Communicator& ranks);

/// Adds `names` to a file that is closed. Call it on one rank.
void add_row_names(const Path& path, const RowNames& names);

/// Centroids to start from: the array `centroids` of any file of arrays, or else its only array.
class CentroidFile final : public Embeddings {
 public:
  /// Throws an InputError.
  explicit CentroidFile(const Path& path);

  void read(Range rows, Buffer to) const override { values_->read(rows, to); }
  void read_labels(Range /*rows*/, std::span<int64_t> to) const override { std::ranges::fill(to, -1); }

 private:
  void open(const Path& path);

  std::unique_ptr<ArrayFile> file_;
  std::unique_ptr<StoredArrayReader> values_;
};

}  // namespace throng
