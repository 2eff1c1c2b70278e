// The memory that a deck's validation sets take on a backbone rank, worked out from the sets themselves.
#pragma once

#include <cstdint>
#include <vector>

#include "comm/communicator.hpp"
#include "config/deck.hpp"
#include "core/buffer.hpp"

namespace throng {

class TowerSpec;

/// The most that a search in training allocates on the device that computes. The plan and the search both divide the
/// work by it, so the search takes what was planned, however full the device is by then.
int64_t validation_search_room_bytes(Space space);

class ValidationMemory {
 public:
  /// Rank 0 reads the pair lists, their images and the packed sets' labels, and tells the others their sizes. A set
  /// that is not there yet counts for nothing, and is named in the log. Collective.
  ValidationMemory(const Deck& deck, const TowerSpec& tower, const Communicator& ranks);

  struct Need {
    int64_t host_bytes = 0;
    int64_t gpu_bytes = 0;
  };

  /// What the sets hold throughout a run, and the most that opening or scoring any one set adds to that.
  Need need(int backbone_ranks, int64_t micro_batch, Space space) const;

  struct PairSetSizes {
    int64_t pairs = 0;
    int64_t list_bytes = 0;                 ///< the pairs and the images' names, which every rank keeps
    int64_t opening_bytes = 0;              ///< a `.bin` is read whole before a rank keeps its share
    std::vector<int64_t> image_offsets{0};  ///< [images + 1] the running sum of the encoded images' sizes
  };

  struct PackedSetSizes {
    int64_t images = 0;
    int64_t classes = 0;
    int64_t block_bytes = 0;    ///< of the largest block
    int64_t image_bytes = 0;    ///< of an encoded image, on average
    int64_t most_pixels = 0;    ///< of one image
    int64_t opening_bytes = 0;  ///< its classes' names are matched with another set's
  };

  struct SearchSetSizes {
    PackedSetSizes queries;
    PackedSetSizes gallery;    ///< without images if the queries are searched against each other
    int64_t most_matches = 0;  ///< of any query
  };

 private:
  /// What a set with captions holds throughout a run.
  int64_t held_by_captions(const PackedSetSizes& set, int backbone_ranks) const;
  int64_t dimensions_;
  int64_t input_bytes_;  ///< of one image as the network takes it
  int64_t context_;      ///< the tokens of a caption, or 0 without a text side
  std::vector<PairSetSizes> pair_sets_;
  std::vector<SearchSetSizes> search_sets_;
  std::vector<PackedSetSizes> caption_sets_;
  std::vector<PackedSetSizes> classification_sets_;
};

}  // namespace throng
