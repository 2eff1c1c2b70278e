// Embeds images that are not packed. Their order, names and labels are those that `pack` would give them,
// except that some have no label: see SourceClasses.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/pack/class_table.hpp"
#include "data/sorting/record_sorter.hpp"
#include "eval/embed/image_embedder.hpp"
#include "eval/embed/image_sources.hpp"
#include "eval/embed/record_spool.hpp"
#include "eval/embed/source_classes.hpp"

namespace throng {

/// Decodes every image without embedding it, and so refuses bad ones before the long work. Returns the number of
/// images, or 0 if it did not look: when bad ones may be skipped, and when a source is a command. Collective.
int64_t check_images(const ImageSources& sources, const ImageEmbedder& embedder, const Communicator& ranks,
                     const Path& scratch);

/// This rank's first images, as SampleImages gives them. None if a source is a command.
std::vector<uint8_t> sample_sources(const ImageSources& sources, int64_t count, Framing framing);

/// The views last for the call that hands it over.
struct SourceEmbedding {
  int64_t source = 0;
  std::string name;                  ///< within that source
  int64_t label = -1;                ///< -1 for none
  std::span<const float> embedding;  ///< [dimensions], of unit length
};

/// A row's number is known only once all sources are read. So each rank spools the embeddings of its share, and they
/// are then labelled and sorted across the ranks. Both steps take scratch files as large as the embeddings.
class SourceEmbeddings {
 public:
  /// Does all the work. `expected` is check_images()'s result. Scratch files are named like `scratch`. Collective.
  SourceEmbeddings(const ImageSources& sources, ImageEmbedder& embedder, int64_t expected, const Communicator& ranks,
                   const Path& scratch);

  /// check_images() for a caller that needs the classes before the long work. The result has no embeddings, and is
  /// nothing if a source is a command. Collective.
  static std::unique_ptr<SourceEmbeddings> rehearse(const ImageSources& sources, ImageEmbedder& embedder,
                                                    const Communicator& ranks, const Path& scratch);

  int64_t images() const { return images_; }
  int64_t skipped() const { return skipped_; }
  /// This rank's rows. They ascend with the ranks.
  Range rows() const { return rows_; }
  /// On rank 0.
  const StringTable& class_names() const { return class_names_; }

  /// Visits this rank's rows in order. Call it once.
  void drain(const std::function<void(const SourceEmbedding&)>& visit);

 private:
  SourceEmbeddings(const ImageSources& sources, ImageEmbedder& embedder, int64_t expected, const Communicator& ranks,
                   const Path& scratch, bool is_rehearsal);
  void embed(ImageEmbedder& embedder, int64_t expected, RecordSpool& spool, const Path& scratch);
  /// Returns [slabs of the spool][their distinct class keys] the labels.
  pack::Assignments number_classes(const RecordSpool& spool);
  void label_and_sort(const RecordSpool& spool);

  const ImageSources& sources_;
  const Communicator& ranks_;
  pack::ClassNaming naming_;
  bool is_rehearsal_;
  int64_t dimensions_;           ///< 0 in a rehearsal
  std::vector<int64_t> pieces_;  ///< [sources] one more than the last piece that gave an image
  SourceClasses classes_;
  RoutedSorter sorter_;
  int64_t images_ = 0;
  int64_t skipped_ = 0;
  Range rows_;
  StringTable class_names_;
};

}  // namespace throng
