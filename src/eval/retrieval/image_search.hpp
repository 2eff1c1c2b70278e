// Searches a gallery for images that are embedded on the spot. The results are for people to read, so they are few
// enough for rank 0 to hold.
#pragma once

#include <string>
#include <vector>

#include "eval/embed/image_embedder.hpp"
#include "eval/embed/image_sources.hpp"
#include "eval/retrieval/row_names.hpp"
#include "search/sweep.hpp"

namespace throng {

struct NamedNeighbour {
  RowName image;
  int64_t row = 0;
  double score = 0;
};

struct QueryResult {
  int64_t source = 0;
  std::string name;  ///< within that source
  std::vector<NamedNeighbour> neighbours;
};

struct ImageSearchResults {
  std::vector<QueryResult> queries;  ///< on rank 0, in the order of the sources
  int64_t skipped = 0;
};

/// Collective.
ImageSearchResults search_images(const ImageSources& queries, ImageEmbedder& embedder, const EmbeddingFile& gallery,
                                 int64_t k, const SweepOptions& sweep, const Communicator& ranks);

}  // namespace throng
