// Writes the embeddings of a packed data set or of unpacked images, in the order of their source, with their names.
#pragma once

#include "data/dataset.hpp"
#include "eval/embed/embedding_output.hpp"
#include "eval/embed/image_embedder.hpp"
#include "eval/embed/image_sources.hpp"
#include "io/io_queue.hpp"

namespace throng {

/// What the two functions below share.
struct EmbeddingJob {
  ImageEmbedder& embedder;
  const ModelStamp& model;
  pack::LabelRule::Kind label_from;  ///< under kNone no class is a label
  const Communicator& ranks;
  EmbeddingOutput& output;
};

struct EmbeddedCounts {
  int64_t images = 0;
  int64_t classes = 0;  ///< on rank 0; none if the images have no labels
  int64_t skipped = 0;
};

/// Both commit the output, and log why if it gets no labels. Collective.
EmbeddedCounts embed_to_file(const DatasetInfo& dataset, IoQueue& io, const EmbeddingJob& job);
EmbeddedCounts embed_to_file(const ImageSources& sources, const EmbeddingJob& job);

}  // namespace throng
