// The page on which `search` shows each query beside its neighbours.
#pragma once

#include <span>
#include <string>

#include "eval/retrieval/image_search.hpp"
#include "io/io_queue.hpp"

namespace throng {

struct SearchPage {
  const ImageSources* queries;  ///< null if they are captions
  const EmbeddingFile& gallery;
  std::string images;     ///< where the gallery's images are, or empty for where the gallery says
  std::string list_root;  ///< of --root, for `images`
  std::string password;   ///< of encrypted zips
  std::string doubt;      ///< a warning about the scores, or empty

  /// Runs on one rank. A page holds a few thousand pictures at most. It warns, in the log and on the page, of queries
  /// that this leaves out, and of pictures that are not found.
  std::string html(std::span<const QueryResult> results, IoQueue& io) const;
};

}  // namespace throng
