// A set of images with their embeddings, sorted by class.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/load/stored_images.hpp"
#include "eval/audit/scratch_table.hpp"
#include "eval/audit/workspace.hpp"
#include "eval/embed/image_embedder.hpp"

namespace throng::audit {

/// What can be audited, or audited against: a packed data set, or a verification set in insightface's .bin. The second
/// has no labels, so each of its images is a class.
struct ImageSet {
  std::string name;  ///< short, for findings
  std::optional<DatasetInfo> packed;
  std::vector<std::string> encoded;  ///< [images] of a .bin
  std::vector<std::string> names;    ///< likewise

  /// Collective.
  static ImageSet open(const Path& path, std::string name, const Communicator& ranks, IoQueue& io);

  int64_t images() const { return packed ? packed->images : std::ssize(encoded); }
  int64_t classes() const { return packed ? packed->classes : images(); }
};

struct ImageFacts {
  int64_t label;
  int64_t source_row;
  int64_t stored;  ///< its number in the shards, or in the .bin
  ContentHash content;
};

/// An image's "row" is its place here. A rank has written whole classes: Partition(classes, ranks) of them.
class EmbeddedSet {
 public:
  /// `set` must outlive it. Collective.
  EmbeddedSet(const ImageSet& set, ImageEmbedder& embedder, const Workspace& workspace);

  const ImageSet& source;
  VectorTable embeddings;    ///< [images]
  Table<ImageFacts> images;  ///< [images]
  NameTable image_names;     ///< [images]
  Table<Range> classes;      ///< [classes] the rows of each, which may be none
  NameTable class_names;     ///< [classes]
  /// Whether some class has two images of one name.
  bool repeats_names = false;
  /// Whether some class has a name like 007, of which a spreadsheet may make another's.
  bool pads_numbers = false;

 private:
  void write_images(RecordSorter& sorted, const Workspace& workspace);
  void write_class_names(const Workspace& workspace);
};

}  // namespace throng::audit
