// The rows of edits that name an image. A name's hash picks the rank that holds its rows, and each image is sent there
// to be compared with them, so no rank holds more than its share of either.
#pragma once

#include <cstdint>
#include <vector>

#include "data/pack/edits/class_edits.hpp"
#include "data/pack/edits/edit_file.hpp"
#include "data/pack/edits/typed_names.hpp"
#include "data/pack/messages.hpp"

namespace throng::pack {

struct ImageEdit {
  static constexpr int32_t kNoClass = -1;

  Place place;
  int64_t source_row = EditRow::kNoRow;
  int32_t own_class = kNoClass;  ///< a mention among the rows' own classes
  int32_t target = kNoClass;     ///< a mention among the classes that rows send images to; only under kRelabel
  Action action = Action::kKeep;
};

/// What the rest of the edits has come to.
struct EditContext {
  const TypedFiles& files;
  const std::vector<int32_t>& own_labels;     ///< [mentions of rows' own classes]
  const std::vector<int32_t>& target_labels;  ///< [mentions of targets]
  const ClassEdits& classes;
  bool may_be_missing = false;  ///< whether rows that name no image are passed over
};

class ImageEdits {
 public:
  /// Addresses a row to the rank that holds it.
  static void send(const ImageEdit& edit, std::string_view image, int ranks, MessageExchange& exchange);
  /// Takes the rows that were sent here.
  void receive(const StringTable& messages);

  /// Collective. Drops and relabels images, and then applies the merges and drops of classes. Returns how many of this
  /// rank's images have, by a row of their own, another class than they would have had. Refuses a row that fits no
  /// image or several, and rows that send one image to two classes. In a later call a row fits only as it did in the
  /// first, so that it does not fall on another image when its own has been skipped as bad.
  int64_t apply(const Manifests& manifests, const EditContext& context, Assignments& assignments,
                const Communicator& ranks);

 private:
  class Search;
  /// How an image fits a row.
  struct Grade {
    Fit fit = Fit::kNone;
    bool has_stored_row = false;  ///< it is from a packed set; otherwise the column `row` only settles a tie
    bool has_namesake = false;    ///< another image has the same Fit
  };

  std::vector<ImageEdit> edits_;
  StringTable cells_;                ///< [edits] the image, as it was typed
  std::vector<Grade> first_grades_;  ///< [edits] empty before the first apply()
};

}  // namespace throng::pack
