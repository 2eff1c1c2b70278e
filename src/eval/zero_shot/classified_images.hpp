// Classifies all images of a packed data set or of unpacked sources, in fixed memory.
#pragma once

#include <functional>
#include <optional>

#include "eval/embed/image_embedder.hpp"
#include "eval/embed/image_sources.hpp"
#include "eval/zero_shot/classifier.hpp"
#include "io/io_queue.hpp"

namespace throng {

/// The views last for the call that hands it over.
struct ClassifiedImage {
  std::string_view name;
  std::string_view own_class;  ///< empty for none
  const Candidate& predicted;
  double score;
  int64_t place;  ///< as in Prediction
};

struct ZeroShotJob {
  ImageEmbedder& images;
  TextEmbedder& text;
  std::span<const PromptTemplate> templates;
  const std::optional<TextLines>& class_names;
  const Communicator& ranks;
  Path scratch;  ///< what to name scratch files after
  /// At the end, rank 0 is told every image in the order of the source: always if `lists_all`, and otherwise if the
  /// images have no labels.
  std::function<void(const ClassifiedImage&)> list;
  bool lists_all = false;
};

/// Of all ranks' images.
struct ZeroShotCounts {
  int64_t images = 0;
  int64_t labelled = 0;
  int64_t first = 0;       ///< whose own class came first
  int64_t first_five = 0;  ///< or among the first five
  int64_t classes = 0;
  int64_t cut_prompts = 0;
  int64_t skipped = 0;
};

/// Images that are all of one class count as having no labels, and so do all without `keeps_labels`. Collective.
ZeroShotCounts classify_images(const DatasetInfo& dataset, bool keeps_labels, IoQueue& io, const ZeroShotJob& job);
ZeroShotCounts classify_images(const ImageSources& sources, const ZeroShotJob& job);

}  // namespace throng
