// Decodes a rank's share of unpacked images into batches, and accounts for the bad ones.
#pragma once

#include <functional>
#include <vector>

#include "core/framing.hpp"
#include "eval/embed/image_sources.hpp"
#include "eval/embed/record_spool.hpp"

namespace throng {

class BadImages {
 public:
  BadImages(const ImageSources& sources, const Communicator& ranks, const Path& scratch);

  void add(const SourceImage& image);
  /// Collective. Logs them in the order of the sources, and returns how many there are. Throws if no image is `good`
  /// on any rank, or if there are bad ones that may not be skipped.
  int64_t report(int64_t good) const;

 private:
  const ImageSources& sources_;
  const Communicator& ranks_;
  Path scratch_;
  RecordSpool lines_;
};

struct DecodingOptions {
  Framing framing;
  int64_t batch = 32;
  int threads = 1;
};

/// Takes up to a batch of good images, without their bytes, and their [images, height x width x 3] uint8 pixels.
using TakeDecoded = std::function<void(std::vector<SourceImage> images, Buffer pixels)>;

/// It does not communicate.
void decode_share(const ImageSources& sources, const DecodingOptions& options, BadImages& bad, const TakeDecoded& take);

}  // namespace throng
