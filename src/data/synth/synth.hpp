// Generates identities for the demo, for tests, and for trying a cluster out before the real data arrives.
#pragma once

#include <cstdint>
#include <string>

#include "comm/communicator.hpp"
#include "formats/images/image.hpp"
#include "io/shard_index.hpp"

namespace throng {

/// The `shot`-th picture of an identity: a drawn face whose shape, marks and colours are the identity's, while its
/// pose, expression, light and background are the shot's.
Image draw_face(uint64_t seed, int64_t identity, int64_t shot, int size);

struct SynthOptions {
  int64_t classes = 0;
  int64_t images = 0;  ///< spread evenly over the classes
  int64_t size = 112;
  int64_t seed = 0;
  int64_t first_class = 0;  ///< the identity of label 0
  std::string out;
  bool force = false;
};

/// These two are collective, and give the same pictures on any number of ranks.
DatasetInfo synthesise_dataset(const SynthOptions& options, const Communicator& ranks, int threads);
/// Writes identity folders of JPEG files. The output folder must be empty, or not exist.
void synthesise_folders(const SynthOptions& options, const Communicator& ranks, int threads);

}  // namespace throng
