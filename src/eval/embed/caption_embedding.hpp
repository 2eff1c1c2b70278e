// Embeds any number of captions in fixed memory, so that equal ones get embeddings that are equal to the bit.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "data/sorting/record_sorter.hpp"
#include "eval/embed/record_spool.hpp"
#include "eval/embed/text_embedder.hpp"

namespace throng {

struct CaptionRow {
  int64_t row = 0;     ///< its place in the source
  int64_t label = -1;  ///< -1 for none
  std::string_view text;
};

/// The captions are sorted across the ranks by their tokens, so that each distinct one is embedded once, and beside
/// others of its length. They are then sorted back into their rows. Both steps take scratch files as large as the
/// embeddings.
class CaptionEmbeddings {
 public:
  /// Gives the caption number `index` of all, in any fixed order. The text lasts until the next call.
  using Read = std::function<CaptionRow(int64_t index)>;

  /// Does all the work. Each rank reads its share of the `captions`. Scratch files are named like `scratch`.
  /// Collective.
  CaptionEmbeddings(int64_t captions, const Read& read, TextEmbedder& embedder, const Communicator& ranks,
                    const Path& scratch);

  /// How many of all ranks' captions had more tokens than the context holds.
  int64_t cut() const { return cut_; }
  /// This rank's rows. They ascend with the ranks.
  Range rows() const { return owners_[ranks_.rank()]; }
  /// Visits this rank's rows in order, each with its embedding of unit length. Call it once.
  void drain(const std::function<void(const CaptionRow&, std::span<const float> embedding)>& visit);

 private:
  void send_by_tokens(const Read& read, const TextEmbedder& embedder, RoutedSorter& by_tokens);
  void send_to_rows(const RecordSpool& embedded);

  const Communicator& ranks_;
  Partition owners_;
  int64_t dimensions_;
  RoutedSorter by_row_;
  int64_t cut_ = 0;
};

/// Logs a warning if any of the `captions`, which are `what`, were cut to the context.
void warn_of_cut_captions(int64_t cut, int64_t captions, std::string_view what, int64_t context);

}  // namespace throng
