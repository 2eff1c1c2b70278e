// Count how large a data set's images are, as files and as pictures.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "comm/communicator.hpp"
#include "formats/images/image_size.hpp"

namespace throng::census {

/// In bytes. All are 0 if there was no file.
struct FileSizes {
  int64_t least = 0;
  int64_t median = 0;  ///< the lower of two; beyond 16 KiB, rounded down by up to 0.013%
  int64_t most = 0;
  double mean = 0;
};

class FileSizeCounter {
 public:
  FileSizeCounter();
  /// `bytes` is from 1 to kMaxImageBytes.
  void add(int64_t bytes);
  /// Collective.
  FileSizes finish(const Communicator& ranks);

 private:
  std::vector<int64_t> files_;  ///< [bins] whose width grows with the size, so that there are few enough
  int64_t total_bytes_ = 0;
  FileSizes sizes_{.least = kMaxImageBytes};
};

struct PixelSize {
  ImageSize size;
  int64_t images = 0;
};

struct Pictures {
  std::map<std::string_view, int64_t> formats;  ///< how many images have each
  int64_t unreadable = 0;                       ///< images whose size could not be read
  int64_t distinct_sizes = 0;
  std::vector<PixelSize> commonest;  ///< a few, the commonest first. Without any, the next two mean nothing
  ImageSize smallest;                ///< by the number of pixels
  ImageSize largest;
};

class PictureCounter {
 public:
  void add(Bytes file);
  /// Collective. The result is on rank 0.
  Pictures finish(const Communicator& ranks);

 private:
  std::array<int64_t, static_cast<size_t>(ImageFormat::kUnsupported) + 1> formats_{};
  int64_t unreadable_ = 0;
  std::map<std::pair<int64_t, int64_t>, int64_t> images_;  ///< by height and width
};

}  // namespace throng::census
