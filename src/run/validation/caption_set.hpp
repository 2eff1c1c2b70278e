// A validation set of images with captions, in which each looks for its partner.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "comm/collectives.hpp"
#include "config/deck.hpp"
#include "core/break_point.hpp"
#include "eval/embed/image_embedder.hpp"
#include "eval/embed/text_embedder.hpp"
#include "io/io_queue.hpp"

namespace throng {

/// Refuses a set of validation.captions that has no captions.
void check_caption_set(const Deck& deck, const DatasetInfo& dataset, const TowerSpec& tower);

/// Ties go to the lower row of the source. Rounding depends on a sample's batch, so captions with equal tokens, and
/// images with equal bytes, take the embedding of the first of their kind. Then they tie on any ranks.
class CaptionSet {
 public:
  /// Reads and tokenises the captions, once for the whole job. `ranks` and `io` must outlive it. Collective.
  CaptionSet(DatasetInfo dataset, const Tokenizer& tokenizer, const Communicator& ranks, IoQueue& io);

  /// The metrics under open_clip's names, or null if an embedding is not finite. Collective.
  nlohmann::json score(ImageEmbedder& images, TextEmbedder& text, Collectives& collectives,
                       const BreakPoint& may_break) const;

 private:
  /// Both return [pairs, dimensions] on every rank.
  std::vector<float> embed_captions(TextEmbedder& text, const BreakPoint& may_break) const;
  std::vector<float> embed_images(ImageEmbedder& images, const BreakPoint& may_break) const;

  DatasetInfo dataset_;
  const Communicator& ranks_;
  IoQueue& io_;
  std::vector<int64_t> first_equal_image_;  ///< [pairs] the lowest row with the same bytes
  std::vector<TokenisedCaption> captions_;  ///< this rank's share of the distinct ones, by length
  std::vector<int64_t> caption_of_row_;     ///< [pairs] an index into all ranks' captions_, end to end
};

}  // namespace throng
