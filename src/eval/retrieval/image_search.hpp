// Searches a gallery for images or captions that are embedded on the spot. The results are for people to read, so they
// are few enough for rank 0 to hold.
#pragma once

#include <string>
#include <vector>

#include "eval/embed/image_embedder.hpp"
#include "eval/embed/image_sources.hpp"
#include "eval/embed/text_embedder.hpp"
#include "eval/retrieval/row_names.hpp"
#include "search/sweep.hpp"

namespace throng {

struct NamedNeighbour {
  RowName image;
  int64_t row = 0;
  double score = 0;
};

struct QueryResult {
  std::string shown;   ///< the caption, or the image's name as a user would find it
  int64_t source = 0;  ///< of an image
  std::string name;    ///< within that source
  std::vector<NamedNeighbour> neighbours;
};

struct ImageSearchResults {
  std::vector<QueryResult> queries;  ///< on rank 0, in the order of the sources
  int64_t skipped = 0;               ///< bad images
  int64_t cut = 0;                   ///< captions with more tokens than the context holds
};

/// Both are collective.
ImageSearchResults search_images(const ImageSources& queries, ImageEmbedder& embedder, const EmbeddingFile& gallery,
                                 int64_t k, const SweepOptions& sweep, const Communicator& ranks);
ImageSearchResults search_captions(const std::vector<std::string>& queries, TextEmbedder& embedder,
                                   const EmbeddingFile& gallery, int64_t k, const SweepOptions& sweep,
                                   const Communicator& ranks, const Device& device);

}  // namespace throng
