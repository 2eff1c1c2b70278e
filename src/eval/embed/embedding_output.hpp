// The files that `embed` writes: F.h5, or F.npy and its names file. docs/embedding.md describes them.
#pragma once

#include <fstream>
#include <optional>
#include <string_view>

#include "eval/embed/provenance.hpp"
#include "eval/embed/record_spool.hpp"
#include "io/hdf5_strings.hpp"
#include "io/output_file.hpp"
#include "io/shard_index.hpp"

namespace throng {

/// Each rank writes a range of rows, and the ranges ascend with the ranks. Names pass through rank 0 a slab at a time,
/// since parallel HDF5 cannot write texts of variable length. HDF5 is called on this thread.
class EmbeddingOutput {
 public:
  /// Call it before the work. Collective.
  EmbeddingOutput(const Path& path, const OutputRules& rules, const Communicator& ranks);

  /// What to name scratch files after.
  Path scratch() const { return output_.staged(); }
  /// Empty for an HDF5 file.
  const Path& names_path() const { return names_path_; }

  /// Collective.
  void create(int64_t rows, int64_t dimensions);
  /// `embeddings` is [rows, dimensions] fp32.
  void write(Range rows, Buffer embeddings);
  /// Describes this rank's next row. `label` is -1 for none.
  void add_name(std::string_view name, int64_t label);

  /// Both arguments are rank 0's. Without class names, no labels are written. Collective.
  void commit(const StringTable& class_names, const Provenance& provenance);

 private:
  void finish_npy(const StringTable& class_names);
  void finish_hdf5(const StringTable& class_names, const Provenance& provenance);
  /// Adds this rank's names to `checked`, each after the check of its row, which is read back. Collective.
  void check_rows(RecordSpool& checked);
  void check_npy() const;

  const Communicator& ranks_;
  Path names_path_;
  OutputFile output_;
  std::optional<OutputFile> names_output_;
  RecordSpool names_;
  h5::StringSizes name_sizes_;
  bool replaces_names_ = false;  ///< on rank 0
  std::fstream npy_;
  int64_t npy_header_bytes_ = 0;
  int64_t dimensions_ = 0;
  std::optional<h5::File> file_;
  std::optional<h5::Dataset> embeddings_;
};

}  // namespace throng
