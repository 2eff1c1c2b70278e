#include "eval/zero_shot/templates.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"

namespace throng {
namespace {

constexpr std::string_view kPlaces[] = {"{}", "{c}"};

/// A line out of a program or of JSON has a place too, and its other signs would go into every prompt.
bool is_code(std::string_view text) {
  const auto starts_it = [&](std::string_view start) { return text.starts_with(start); };
  return std::ranges::any_of(std::initializer_list<std::string_view>{"lambda ", "f'", "f\"", "[\"", "['", "{\""},
                             starts_it) ||
         text.ends_with("',") || text.ends_with("\",");
}

}  // namespace

PromptTemplate::PromptTemplate(std::string_view text) : pieces_(1) {
  while (!text.empty()) {
    const auto* place = std::ranges::find_if(kPlaces, [&](std::string_view one) { return text.starts_with(one); });
    if (place == std::end(kPlaces)) {
      pieces_.back() += text.front();
      text.remove_prefix(1);
    } else {
      pieces_.emplace_back();
      text.remove_prefix(place->size());
    }
  }
}

std::string PromptTemplate::filled(std::string_view name) const { return fmt::to_string(fmt::join(pieces_, name)); }

std::vector<PromptTemplate> parse_templates(const TextLines& lines) {
  std::vector<PromptTemplate> templates;
  for (int64_t index = 0; index < lines.size(); ++index) {
    const std::string text = lines.unquoted(index);
    if (is_code(text)) {
      throw InputError("{} is code: {}. Write one template a line, and nothing else, as in: {}", lines.locate(index),
                       in_quotes(text), kDefaultTemplate);
    }
    if (!templates.emplace_back(text).has_place()) {
      throw InputError(
          "{} has no place for the class's name: {}. Remove the line, or mark the place with {{}}, as in: {}",
          lines.locate(index), in_quotes(text), kDefaultTemplate);
    }
  }
  return templates;
}

}  // namespace throng
