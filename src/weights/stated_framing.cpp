#include "weights/stated_framing.hpp"

#include <algorithm>
#include <charconv>

#include "core/error.hpp"

namespace throng {
namespace {

std::optional<double> parse_share(std::string_view text) {
  double share = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), share);
  const bool is_share = error == std::errc() && end == text.data() + text.size() && share >= 0 && share <= 1;
  return is_share ? std::optional(share) : std::nullopt;
}

}  // namespace

Metadata framing_metadata(const Framing& framing) {
  return {{"input_size", to_setting(framing.size)},
          {"centre_crop", fmt::format("{}", framing.centre_crop)},
          {"filter", name_of(framing.filter)},
          {"crop_rounding", name_of(framing.crop_rounding)}};
}

std::optional<ImageSize> stated_size(const Metadata& metadata) {
  return metadata.contains("input_size") ? parse_image_size(metadata.at("input_size")) : std::nullopt;
}

Framing stated_framing(const Path& path, const Metadata& metadata, ImageSize size, const ModelOptions& options) {
  const auto read = [&](const std::string& key, bool is_overridden, const auto& parse, auto& field) {
    if (is_overridden || !metadata.contains(key)) return;
    const auto value = parse(metadata.at(key));
    if (!value) {
      std::string option = "--" + key;
      std::ranges::replace(option, '_', '-');
      throw InputError("{} says that its {} is \"{:.40}\", which Throng does not know. Give {}, or data.{} in a deck.",
                       path.string(), key, metadata.at(key), option, key);
    }
    field = *value;
  };
  Framing framing{size};
  read("centre_crop", options.centre_crop.has_value(), parse_share, framing.centre_crop);
  read("filter", options.filter.has_value(), filter_named, framing.filter);
  read("crop_rounding", options.crop_rounding.has_value(), crop_rounding_named, framing.crop_rounding);
  return options.overriding(framing);
}

}  // namespace throng
