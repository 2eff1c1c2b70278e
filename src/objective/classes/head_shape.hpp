// The sizes of everything that one rank's part of the head holds. They follow from the deck, never from a batch.
#pragma once

#include <cstdint>

#include "config/deck.hpp"
#include "core/buffer.hpp"
#include "plan/layout.hpp"

namespace throng {

/// Where a part of the head stands among the others, and how the batch reaches it.
struct HeadPlace {
  int64_t classes = 0;  ///< of all parts together
  int rank = 0;
  int ranks = 1;
  int64_t round_rows = 0;  ///< embeddings that arrive together
  int64_t rounds = 1;
  Space space = Space::kHost;
};

struct HeadShape : HeadPlace {
  HeadShape(const Deck& deck, const HeadPlace& place);

  Range mine;           ///< this part's classes
  int64_t picks;        ///< classes drawn at random in a step, by all parts together
  int64_t dimensions;   ///< of an embedding
  int64_t width;        ///< of a centre: a plain softmax has its bias after the dimensions, and padding
  int64_t sub_centres;  ///< centres for each class
  int64_t tile;         ///< sampled classes in one product
  int64_t tiles;        ///< enough for all but a lopsided batch: see ShardedHead::begin_step()
  bool keeps_tiles;     ///< from the loss to the update; otherwise the update computes them again
  DType compute;        ///< of the factors of the matrix products
  DType product;        ///< of their results
  DType state;          ///< of the stored centres and their moments
  int64_t moments;      ///< 1 for momentum, 2 for Adam's moments, and 0 where the centres are taught
  bool is_taught;       ///< the centres follow a teacher, and take no optimiser step: see TaughtCentres
  bool sums_winners;    ///< label smoothing needs a sum of centres for each sample, since each has its own winners

  bool has_biases() const { return width > dimensions; }
  /// This part's centres among those of all parts. Class c has the rows from c x sub_centres.
  Range centre_rows() const { return {mine.begin * sub_centres, mine.end * sub_centres}; }
  int64_t tile_centres() const { return tile * sub_centres; }
  /// Of a row that reaches the head: the embedding, and after it the teacher's if the centres are taught.
  int64_t sent_columns() const { return is_taught ? 2 * dimensions : dimensions; }
  /// The embeddings of a step, the empty rows included.
  int64_t rows() const { return round_rows * rounds; }
  /// A slot is a place in the list of the classes that this part works on in a step.
  int64_t slots() const { return tile * tiles; }
  /// Enough for a batch whose samples all bring classes of this part. Only the list of class ids is this long.
  int64_t most_slots() const;
  int64_t tiles_held() const { return keeps_tiles ? tiles : 1; }
  /// The most rows in one product with a tile of centres.
  int64_t product_rows() const { return keeps_tiles ? round_rows : rows(); }

  int64_t state_bytes() const;
  int64_t work_bytes() const;
};

/// The part of the head that world rank `rank` holds. A rank that holds none gets the shape of the first.
HeadShape head_shape(const Deck& deck, const Layout& layout, int64_t classes, int rank, Space space);

}  // namespace throng
