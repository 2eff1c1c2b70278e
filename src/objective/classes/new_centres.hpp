// Turns the sum of a new class's embeddings into its row of the head, so that it fits in among the kept rows.
//
// A centre's length decides how far a step turns it, so a new one gets the kept ones' mean length. And many networks'
// embeddings have a large part in common, as all do that end in a ReLU. Trained centres have turned away from that
// part, and a mean has not, so it would claim every class's images. The new rows are then levelled: turned away from
// the common part too, or in a plain softmax given a lower bias, just until the kept images' loss is nearly what it
// was.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "comm/communicator.hpp"
#include "objective/class_rows.hpp"
#include "objective/classes/head_shape.hpp"

namespace throng {

/// `centres`, [sub_centres, width], are those of one class, and the first `given` are set. Each of the others becomes
/// one of those, turned at random by about 17 degrees: of equal centres the first would win every sample. The turn
/// loses it the images near its source, and leaves it an even chance with the far ones. `index` tells classes apart.
void add_sub_centres(std::span<float> centres, int64_t width, int64_t given, uint64_t seed, int64_t index);

/// All rows are on the host. Each is a class's centres, [sub_centres, width] fp32, and a sum lies in the first.
class NewCentres {
 public:
  /// This rank's rows: the kept classes' vectors, and the new ones' sums. It is called a slab at a time.
  using ReadRows = std::function<std::vector<float>(Range rows)>;

  /// Collective. Throws an AgreedError if a sum is not finite. All arguments must outlive this.
  NewCentres(const Deck& deck, const HeadShape& shape, std::span<const int32_t> stored_rows, const ReadRows& read,
             const KeptImages& kept, const Communicator& world);

  /// Adds an embedding to `sum`. A margin head compares directions, so it takes each at unit length.
  static void add(const HeadShape& shape, std::span<const float> embedding, std::span<float> sum);

  /// In place, from a new class's sum to its centres. `row` counts from this rank's first class.
  void shape(int64_t row, std::span<float> centres) const;

 private:
  enum class Rows { kKept, kNew };
  /// For each of the kept images, over all ranks.
  struct Logits {
    std::vector<double> own;     ///< its class's, less the margin
    std::vector<double> rivals;  ///< the logarithm of the sum of the others' exponentials
  };

  std::vector<Range> slabs() const;
  int64_t row_size() const { return shape_.sub_centres * shape_.width; }
  void measure_rows();
  void take_images();
  Logits logits_of(Rows which) const;
  void find_level();
  void turn_to_level(std::span<float> direction) const;

  const HeadSettings& settings_;
  uint64_t seed_;
  const HeadShape& shape_;
  std::span<const int32_t> stored_rows_;
  const ReadRows& read_;
  const KeptImages& kept_;
  const Communicator& world_;
  double kept_classes_ = 0;
  double length_ = 0;          ///< of a new row, without its bias
  std::vector<float> images_;  ///< [kept images, width]: as they enter a product with the rows
  std::vector<float> common_;  ///< [dimensions]: their mean
  /// The largest cosine of a new centre to common_, or a new row's bias. Nothing leaves the means as they are.
  std::optional<double> level_;
};

}  // namespace throng
