// A list of image pairs such as LFW's, spread over the ranks, on which a model is scored.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "core/break_point.hpp"
#include "eval/embed/image_embedder.hpp"
#include "formats/tables/pair_list.hpp"

namespace throng {

/// Each rank keeps its share of the images, encoded. An image that is in several pairs is embedded once.
class PairSet {
 public:
  /// `images` is the folder or archive that a text list refers to. Checks that every image is there and can be decoded;
  /// `images_setting` is the option or key that gives it, for errors. `columns` is as for read_pair_list(). Collective.
  PairSet(const Path& pairs, const Path& images, std::string_view images_setting, const Communicator& ranks,
          const std::string& columns = {});

  /// [pairs] Each pair's squared_distance(), or none if the model gave a value that is not finite. Collective.
  std::vector<double> distances(ImageEmbedder& embedder, const BreakPoint& may_break = never_break) const;
  /// Returns verification_metrics() of those, or null if there are none. Collective.
  nlohmann::json score(ImageEmbedder& embedder, const BreakPoint& may_break = never_break) const;
  /// The keys of score() that are better when higher: `accuracy` first, and what else the list has enough pairs for.
  std::vector<std::string> score_names() const;
  /// Some of this rank's images, as SampleImages gives them.
  std::vector<uint8_t> sample(int64_t count, Framing framing) const;

  /// Its `images` are empty, since each rank keeps only its share.
  const PairList& list() const { return list_; }
  /// This rank's part of list().names, and the file of one of those.
  Range my_images() const { return mine_; }
  Bytes encoded(int64_t image) const { return as_bytes(images_.at(image - mine_.begin)); }

 private:
  void read_images(const Path& images, std::string_view images_setting);
  void describe() const;
  Image decode(int64_t image, Bytes bytes) const;

  Path path_;
  const Communicator& ranks_;
  PairList list_;
  Range mine_;                       ///< this rank's part of list_.names
  std::vector<std::string> images_;  ///< those images, encoded
};

/// Short names for sets, as "lfw" for "val/lfw.bin". Sets that would share one are named by their paths.
std::vector<std::string> set_names(const std::vector<std::string>& paths);

/// The folder of images for the `index`-th pair list. `images` holds none, one for all lists, or one for each.
Path images_of_list(const std::vector<std::string>& images, size_t index);

}  // namespace throng
