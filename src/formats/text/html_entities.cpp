#include "formats/text/html_entities.hpp"

#include <algorithm>
#include <charconv>

namespace throng::tokenizing {
namespace {

constexpr size_t kLongestName = 32;
constexpr size_t kLongestClosedName = 24;

/// How many ASCII letters and digits the text starts with, up to `most`.
size_t name_length(std::string_view text, size_t most) {
  const auto is_in_name = [](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  const std::string_view start = text.substr(0, most);
  return std::ranges::find_if_not(start, is_in_name) - start.begin();
}

/// `length`, or one more if a semicolon comes next.
size_t with_semicolon(std::string_view text, size_t length) {
  return text.substr(length).starts_with(';') ? length + 1 : length;
}

template <class ReadEntity>
std::string undo(std::string_view text, const ReadEntity& read_entity) {
  std::string result;
  for (size_t ampersand = text.find('&'); ampersand != std::string_view::npos; ampersand = text.find('&')) {
    const auto entity = read_entity(text.substr(ampersand + 1));
    result += text.substr(0, ampersand);
    result += entity.length == 0 ? "&" : entity.meaning;
    text.remove_prefix(ampersand + 1 + entity.length);
  }
  result += text;
  return result;
}

}  // namespace

HtmlEntities::HtmlEntities(const Json& definition)
    : names_(read_names(definition, "entities")),
      closed_names_(read_names(definition, "closed_entities")),
      numbered_(definition, "numbered_entities") {}

std::string HtmlEntities::undo_all(std::string_view text) const {
  return undo(text, [&](std::string_view rest) { return any_entity(rest); });
}

std::string HtmlEntities::undo_closed(std::string_view text) const {
  return undo(text, [&](std::string_view rest) { return closed_entity(rest); });
}

HtmlEntities::Names HtmlEntities::read_names(const Json& definition, const char* key) {
  Names names;
  for (const auto& [name, meaning] : pt2::fields(definition.at(key))) names[name] = short_text(meaning, key);
  return names;
}

HtmlEntities::Entity HtmlEntities::numbered_entity(std::string_view rest) const {
  const bool is_hex = rest.starts_with("#x") || rest.starts_with("#X");
  const char* digits = rest.data() + (is_hex ? 2 : 1);
  uint32_t number = kCodePoints;  // which stays if the number overflows
  const char* end = std::from_chars(digits, rest.data() + rest.size(), number, is_hex ? 16 : 10).ptr;
  if (end == digits) return {};
  Entity entity{with_semicolon(rest, end - rest.data())};
  if (const std::string* other = number < kCodePoints ? numbered_.find(number) : nullptr) {
    entity.meaning = *other;
  } else {
    append_code_point(entity.meaning, number);
  }
  return entity;
}

HtmlEntities::Entity HtmlEntities::any_entity(std::string_view rest) const {
  if (rest.starts_with('#')) return numbered_entity(rest);
  for (size_t length = with_semicolon(rest, name_length(rest, kLongestName)); length > 0; --length) {
    if (const auto found = names_.find(rest.substr(0, length)); found != names_.end()) return {length, found->second};
  }
  return {};
}

HtmlEntities::Entity HtmlEntities::closed_entity(std::string_view rest) const {
  const size_t hashes = rest.starts_with('#') ? 1 : 0;
  const std::string_view name = rest.substr(0, hashes + name_length(rest.substr(hashes), kLongestClosedName) + 1);
  if (!name.ends_with(';')) return {};
  if (hashes == 0) {
    const auto found = closed_names_.find(name);
    return found == closed_names_.end() ? Entity() : Entity{name.size(), found->second};
  }
  const Entity entity = numbered_entity(name);
  // ftfy takes a semicolon in the result for a sign that the number was malformed, even if the number is 59.
  return entity.length == name.size() && entity.meaning != ";" ? entity : Entity();
}

}  // namespace throng::tokenizing
