// Writes the embeddings of images or captions, packed or not, in the order of their source, with their names.
#pragma once

#include "data/dataset.hpp"
#include "eval/embed/embedding_output.hpp"
#include "eval/embed/image_embedder.hpp"
#include "eval/embed/image_sources.hpp"
#include "eval/embed/text_embedder.hpp"
#include "eval/embed/text_lines.hpp"
#include "io/io_queue.hpp"

namespace throng {

/// What the functions below share.
struct EmbeddingJob {
  const ModelStamp& model;
  pack::LabelRule::Kind label_from;  ///< under kNone no class is a label
  const Communicator& ranks;
  EmbeddingOutput& output;
};

struct EmbeddedCounts {
  int64_t rows = 0;
  int64_t classes = 0;  ///< on rank 0; none if the rows have no labels
  int64_t skipped = 0;  ///< bad images
  int64_t cut = 0;      ///< captions with more tokens than the context holds
};

/// All commit the output, and log why if it gets no labels. A caption is its own row's name. Collective.
EmbeddedCounts embed_to_file(const DatasetInfo& dataset, IoQueue& io, ImageEmbedder& embedder, const EmbeddingJob& job);
EmbeddedCounts embed_to_file(const ImageSources& sources, ImageEmbedder& embedder, const EmbeddingJob& job);
EmbeddedCounts embed_to_file(const DatasetInfo& dataset, IoQueue& io, TextEmbedder& embedder, const EmbeddingJob& job);
EmbeddedCounts embed_to_file(const TextLines& captions, TextEmbedder& embedder, const EmbeddingJob& job);

}  // namespace throng
