// The files that `embed` writes: F.h5, or F.npy and its names file. docs/formats.md describes them.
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
  /// Whether any name has a folder in it. Collective.
  bool has_folders() const;

  /// Both arguments are rank 0's. Without class names, no labels are written. Collective.
  void commit(const StringTable& class_names, const Provenance& provenance);

 private:
  void finish_npy(const StringTable& class_names);
  void finish_hdf5(const StringTable& class_names, const Provenance& provenance);
  void visit_names_on_root(const std::function<void(std::string_view name, int64_t label)>& visit) const;
  void check_npy() const;

  const Communicator& ranks_;
  Path names_path_;
  OutputFile output_;
  std::optional<OutputFile> names_output_;
  RecordSpool names_;
  h5::StringSizes name_sizes_;
  bool has_folders_ = false;
  std::fstream npy_;
  int64_t npy_header_bytes_ = 0;
  std::optional<h5::File> file_;
  std::optional<h5::Dataset> embeddings_;
};

}  // namespace throng
