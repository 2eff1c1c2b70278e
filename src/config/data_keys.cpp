#include "config/sections.hpp"
#include "core/error.hpp"

namespace throng {

void declare_data_keys(KeyTable& table, Deck& deck) {
  DataSettings& data = deck.data;
  table
      .path("data.train", data.train,
            "The training set: a folder written by `throng pack`. It may move between resumes.")
      .required()
      .operational();
  table.integer("data.size", data.size, Bounds::between(8, 4096),
                "Images are resized to this many pixels a side, antialiased.");
  table.size("data.window", data.window_bytes, kKiB,
             "How much encoded data is read and shuffled at a time, by all ranks together.");
  table
      .integer("data.classes", data.classes, Bounds::at_least(0),
               "The classes that `throng plan` assumes until the data is packed.")
      .operational();
  table
      .integer("data.images", data.images, Bounds::between(0, 0x1p40),
               "The images that `throng plan` assumes until the data is packed.")
      .operational();
  table.number("augment.flip", deck.augment.flip, Bounds::fraction(), "The chance of mirroring an image.");
}

void resolve_data_keys(Deck& deck) {
  if (deck.data.train.empty()) deck.refuse("data.train", "must name a folder written by `throng pack`.");
}

}  // namespace throng
