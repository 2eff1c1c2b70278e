// Finds embedded images again by their names, to show them on a page.
#pragma once

#include <string>
#include <vector>

#include "eval/embed/image_sources.hpp"
#include "io/io_queue.hpp"

namespace throng {

struct WantedPicture {
  std::string name;  ///< as the embedding file has it
  int64_t row = 0;   ///< in that file, which tells a packed data set's images of one name apart
};

struct FoundPictures {
  /// [wanted] Empty for an image that is missing, and for a name that several different images have.
  std::vector<std::string> thumbnails;
  std::vector<std::string> problems;  ///< a sentence for each source that is gone or cannot be read
};

/// Looks in packed data sets, folders, archives and whatever else `embed` reads, on this rank alone. Only paths that
/// exist are opened, and no command is run. `password` is of encrypted zips.
FoundPictures find_pictures(const ImageOrigin& origin, const std::vector<WantedPicture>& wanted,
                            const std::string& password, IoQueue& io);

}  // namespace throng
