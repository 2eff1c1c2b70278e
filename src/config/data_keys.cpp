#include <fmt/ranges.h>

#include <algorithm>

#include "config/sections.hpp"
#include "core/text.hpp"

namespace throng {
namespace {

/// No run is long enough to draw from a set whose weight is below this share of the largest.
constexpr double kLeastWeight = 1e-9;

void declare_training_set_keys(KeyTable& table, DataSettings& data) {
  table
      .path_or_paths(
          "data.train", data.train,
          "The training set: a folder written by `throng pack`, or [several](several-data-sets.md). They may "
          "move between resumes.")
      .required()
      .operational();
  table.numbers("data.weights", data.weights, Bounds::at_least(0),
                "The sets' shares of the samples: [3, 1] draws three from the first for each one from the second. 0 "
                "keeps a set's classes and draws no image. Without weights every image counts alike.");
  table.choice("data.shared_names", data.shared_names, {"auto", "merge", "apart"},
               "Whether classes of one name in several sets are one class. `auto` merges them, but asks if the names "
               "look like serial numbers.");
}

void check_weights(const Deck& deck) {
  const std::vector<double>& weights = deck.data.weights;
  if (weights.empty()) return;
  if (weights.size() != deck.data.train.size()) {
    deck.refuse("data.weights", fmt::format("must have one number for each set of data.train, which has {}: {}. "
                                            "With data.weights=[] every image counts alike.",
                                            deck.data.train.size(), deck.data.train_in_words()));
  }
  const double largest = std::ranges::max(weights);
  if (largest == 0) deck.refuse("data.weights", "draws no image at all. Give some set a weight above 0.");
  if (std::ranges::any_of(weights, [&](double weight) { return weight > 0 && weight / largest < kLeastWeight; })) {
    deck.refuse("data.weights", "has a weight below a billionth of the largest. Raise it, or write 0.");
  }
}

void declare_augment_keys(KeyTable& table, AugmentSettings& augment) {
  table.number("augment.resized_crop", augment.resized_crop, Bounds::fraction(),
               "The chance of taking a random part of the picture as the whole input, as ImageNet recipes do.");
  table.number("augment.resized_crop_min_area", augment.resized_crop_min_area, {0, 1, true},
               "The least share of the picture that `augment.resized_crop` takes.");
  table.flag("augment.reduced_decoding", augment.reduced_decoding,
             "Whether `augment.resized_crop` decodes a large JPEG at [1/2, 1/4 or 1/8 of its "
             "size](data.md#large-photos). It is faster, and changes the pixels slightly.");
  table.number("augment.crop", augment.crop, Bounds::fraction(),
               "The chance of blackening all but a random rectangle. AdaFace uses 0.2.");
  table.number("augment.low_res", augment.low_res, Bounds::fraction(),
               "The chance of shrinking an image and enlarging it again. AdaFace uses 0.2.");
  table.number("augment.colour", augment.colour, Bounds::fraction(),
               "The chance of changing brightness, contrast and saturation. AdaFace uses 0.2.");
  table.number("augment.flip", augment.flip, Bounds::fraction(),
               "The chance of mirroring an image. Two towers default to 0.");
  table.number("augment.erase", augment.erase, Bounds::fraction(),
               "The chance of [filling a random rectangle with noise](tuning.md#random-erasing).");
}

void declare_framing_keys(KeyTable& table, Framing& framing) {
  table.image_size("data.size", framing.size, 8, "Images are resized to this many pixels.");
  table.number("data.centre_crop", framing.centre_crop, Bounds::fraction(),
               "0 stretches a whole picture to the input. Otherwise this share of the largest centre part that has the "
               "input's shape is taken, in evaluation too: 0.875 for ImageNet.");
  table.choice("data.filter", framing.filter, filter_names(),
               "Pillow's filter of this name resizes the images. By default that of `backbone.init`, if it names one.");
  table.choice("data.crop_rounding", framing.crop_rounding, crop_rounding_names(),
               "How a centre crop's offset of half a pixel rounds: to even as in torchvision and timm, or down as in "
               "Hugging Face's processors. By default that of `backbone.init`, if it names one.");
}

void declare_reading_keys(KeyTable& table, DataSettings& data) {
  table
      .choice("data.on_bad", data.on_bad, {"fail", "replace"},
              "Whether an image damaged after packing ends the job, or is logged and replaced by another.")
      .operational();
  table.flag("data.collective", data.collective, "Whether the ranks read together through MPI-IO, or each on its own.")
      .operational();
  table.text("data.hints", data.hints, "MPI-IO hints for reading, as in \"cb_nodes=4,romio_cb_read=enable\".")
      .operational();
  table
      .integer("data.threads", data.threads, Bounds::between(0, 1024),
               "The threads of a rank that decode images. 0 takes all its cores, or on a GPU all but one.")
      .operational();
}

}  // namespace

std::vector<std::string> split_hints(const std::string& hints) {
  std::vector<std::string> words;
  for (size_t begin = 0, end = 0; begin < hints.size(); begin = end + 1) {
    end = std::min(hints.find_first_of(",;", begin), hints.size());
    const std::string_view hint = trim(std::string_view(hints).substr(begin, end - begin));
    if (hint.empty()) continue;
    const size_t equals = hint.find('=');
    if (equals == 0 || equals == std::string_view::npos || equals + 1 == hint.size()) return {};
    words.emplace_back(trim(hint.substr(0, equals)));
    words.emplace_back(trim(hint.substr(equals + 1)));
  }
  return words;
}

void check_hints(const Deck& deck, const std::string& key, const std::string& hints) {
  if (trim(hints).empty() || !split_hints(hints).empty()) return;
  deck.refuse(key, "must be pairs of key=value with commas between, as in \"cb_nodes=4,cb_buffer_size=16777216\".");
}

std::string DataSettings::train_in_words() const { return fmt::format("{}", fmt::join(train, " + ")); }

std::vector<std::string> DataSettings::hint_words() const { return split_hints(hints); }

void declare_data_keys(KeyTable& table, Deck& deck) {
  DataSettings& data = deck.data;
  declare_training_set_keys(table, data);
  declare_framing_keys(table, data.framing);
  table.numbers("data.mean", deck.backbone.mean, Bounds::fraction(),
                "The network takes (pixel / 255 - mean) / std. One number, or red's, green's and blue's. By default "
                "that of `backbone.init`, or else ImageNet's for a ResNet and 0.5 for the others.");
  table.numbers("data.std", deck.backbone.deviation, {0, 1, true}, "Likewise.");
  table.size("data.window", data.window_bytes, kKiB,
             "How much encoded data is read and shuffled at a time, by all ranks together.");
  table
      .integer("data.classes", data.classes, Bounds::at_least(0),
               "The classes that the data should have, or 0. `plan` assumes them until it is packed, and `plan` and "
               "`train` warn of a packed set with another count.")
      .operational();
  table.integer("data.images", data.images, Bounds::between(0, 0x1p40), "The same for its images.").operational();
  declare_reading_keys(table, data);
  declare_augment_keys(table, deck.augment);
}

void resolve_data_keys(Deck& deck) {
  if (deck.data.train.empty() || std::ranges::any_of(deck.data.train, &std::string::empty)) {
    deck.refuse("data.train", "must name a folder written by `throng pack`.");
  }
  if (deck.is_contrastive() && !deck.has("augment.flip")) deck.augment.flip = 0;  // captions say left and right
  if (deck.augment.reduced_decoding && deck.augment.resized_crop == 0) {
    deck.refuse("augment.reduced_decoding",
                "acts only on augment.resized_crop, which is 0. Set that, or remove this key.");
  }
  check_weights(deck);
  for (const auto& [key, values] :
       {std::pair("data.mean", deck.backbone.mean), std::pair("data.std", deck.backbone.deviation)}) {
    if (values.size() == 2 || values.size() > 3) {
      deck.refuse(key, "must have one number, or one for each of three colours.");
    }
  }
  check_hints(deck, "data.hints", deck.data.hints);
}

}  // namespace throng
