#include "core/framing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/text.hpp"

namespace throng {
namespace {

/// What people put between a height and a width. A space comes last, since it may surround the others.
constexpr auto kSeparators = std::to_array<std::string_view>({",", "x", "X", "\u00D7", "*", " "});

std::optional<int64_t> parse_side(std::string_view text) {
  text = trim(text);
  int64_t side = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), side);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return side >= 1 && side <= kLargestInputSide ? std::optional(side) : std::nullopt;
}

template <class Enum>
std::optional<Enum> value_named(std::string_view name, const std::vector<std::string>& names) {
  const auto match = std::ranges::find(names, lower_case(trim(name)));
  return match == names.end() ? std::nullopt : std::optional(static_cast<Enum>(match - names.begin()));
}

}  // namespace

std::string to_setting(ImageSize size) {
  return size.is_square() ? std::to_string(size.height) : fmt::format("[{}, {}]", size.height, size.width);
}

std::optional<ImageSize> parse_image_size(std::string_view text) {
  text = trim(text);
  if (text.size() == 5 && text[1] == ',' && text[2] != ' ' && text[0] >= '1' && text[0] <= '4') {  // as in 1,024
    return parse_image_size(fmt::format("{}{}", text[0], text.substr(2)));
  }
  if ((text.starts_with('[') && text.ends_with(']')) || (text.starts_with('(') && text.ends_with(')'))) {
    text = trim(text.substr(1, text.size() - 2));
  }
  std::optional<int64_t> height = parse_side(text);
  std::optional<int64_t> width = height;
  for (const std::string_view separator : kSeparators) {
    const size_t at = text.find(separator);
    if (at == std::string_view::npos) continue;
    height = parse_side(text.substr(0, at));
    width = parse_side(text.substr(at + separator.size()));
    break;
  }
  return height && width ? std::optional(ImageSize{*height, *width}) : std::nullopt;
}

std::string name_of(Filter filter) { return filter_names().at(static_cast<size_t>(filter)); }

std::string name_of(CropRounding rounding) { return crop_rounding_names().at(static_cast<size_t>(rounding)); }

std::optional<Filter> filter_named(std::string_view name) { return value_named<Filter>(name, filter_names()); }

std::optional<CropRounding> crop_rounding_named(std::string_view name) {
  return value_named<CropRounding>(name, crop_rounding_names());
}

}  // namespace throng
