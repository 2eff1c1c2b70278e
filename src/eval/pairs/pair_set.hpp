// A verification set, spread over the ranks.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "eval/embed/image_embedder.hpp"
#include "formats/tables/pair_list.hpp"

namespace throng {

/// Each rank keeps its share of the images, encoded. An image that is in several pairs is embedded once.
class PairSet {
 public:
  /// `images` is the folder or archive that a text list refers to. Proves that every image is there and can be decoded;
  /// `images_setting` says in an error how the user gives them. Collective.
  PairSet(const Path& pairs, const Path& images, std::string_view images_setting, const Communicator& ranks);

  /// verification_metrics(), or null if the model gave a value that is not finite. Collective.
  nlohmann::json score(ImageEmbedder& embedder) const;

 private:
  void read_images(const Path& images, std::string_view images_setting);
  Image decode(int64_t image, Bytes bytes) const;

  Path path_;
  const Communicator& ranks_;
  PairList list_;
  Range mine_;
  std::vector<std::string> images_;
};

/// Short names for sets, as "lfw" for "val/lfw.bin". Sets that would share one are named by their paths.
std::vector<std::string> set_names(const std::vector<std::string>& paths);

/// The folder of images for the `index`-th pair list, from none, one for all, or one for each.
Path images_of_list(const std::vector<std::string>& images, size_t index);

}  // namespace throng
