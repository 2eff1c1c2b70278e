// Puts embeddings that arrive in any order back in the order of their rows, in fixed memory.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/buffer.hpp"
#include "core/files.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng {

/// In messages and scratch files it is stored as a record of its row, its label and its values.
struct EmbeddedImage {
  int64_t row;  ///< the image's place in the source that was packed
  int64_t label;
  std::span<const float> embedding;  ///< [dimensions]

  static int64_t record_bytes(int64_t dimensions) { return 2 * sizeof(int64_t) + dimensions * sizeof(float); }
  /// The result's embedding points into `record`.
  static EmbeddedImage from_record(Bytes record);
  void append_record(std::vector<std::byte>& records) const;
};

/// The embeddings of consecutive rows.
struct EmbeddedBlock {
  Range rows;
  Buffer embeddings;  ///< [rows, dimensions] fp32
  Buffer labels;      ///< [rows] int64
};

/// If the rows fit in memory, each is simply copied to its place. Otherwise they are split by row number among at most
/// kMostParts scratch files, in large writes, and each file is then sorted recursively. Nothing here communicates.
class RowSorter {
 public:
  static constexpr int64_t kMostParts = 64;

  /// Scratch files are created as `scratch`, which no other process may use, and are unlinked at once. Together they
  /// are as large as the embeddings, and drain() frees them one by one.
  RowSorter(Range rows, int64_t dimensions, int64_t memory_bytes, Path scratch);

  /// Call it once for each row.
  void add(const EmbeddedImage& image);
  /// Hands over all rows in ascending blocks. Call it once, at the end.
  void drain(const std::function<void(const EmbeddedBlock&)>& take);

 private:
  /// A range of rows whose records go to one scratch file.
  struct Part {
    std::unique_ptr<PlainFile> file;
    std::vector<std::byte> unwritten;
  };

  void read_back(const PlainFile& file, RowSorter& into) const;

  Range rows_;
  int64_t dimensions_;
  int64_t memory_bytes_;
  Path scratch_;
  int64_t record_bytes_;
  int64_t transfer_bytes_ = 0;  ///< the size of one write or read of a scratch file, in whole records
  int64_t added_ = 0;
  std::vector<Part> parts_;        ///< none if the rows fit in the memory
  std::vector<float> embeddings_;  ///< [rows, dimensions], if they do
  std::vector<int64_t> labels_;    ///< [rows], if they do
};

}  // namespace throng
