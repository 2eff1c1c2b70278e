#include "formats/text/characters.hpp"

namespace throng::tokenizing {
namespace {

/// `replacement(character)` gives the text that takes a character's place, or null to keep it.
template <class Replacement>
std::string with_replacements(std::string_view text, const Replacement& replacement) {
  std::string result;
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const std::string* other = replacement(next_code_point(text, at));
    if (other == nullptr) continue;
    result += text.substr(copied, start - copied);
    result += *other;
    copied = at;
  }
  result += text.substr(copied);
  return result;
}

}  // namespace

CharacterClass::CharacterClass(const Json& definition, const char* name) {
  int32_t end = 0;
  for (const Json& range : pt2::items(definition.at("classes").at(name))) {
    const int32_t first = number_between(range.at(0), end, kCodePoints, name);
    end = number_between(range.at(1), first, kCodePoints, name);
    for (int32_t character = first; character < end; ++character) members_[character] = true;
  }
}

size_t CharacterClass::end_of_run(std::string_view text, size_t at) const {
  for (size_t next = at; next < text.size() && has(next_code_point(text, next));) at = next;
  return at;
}

std::string CharacterClass::removed_from(std::string_view text) const {
  const std::string nothing;
  return with_replacements(text, [&](char32_t character) { return has(character) ? &nothing : nullptr; });
}

Replacements::Replacements(const Json& definition, const char* key) {
  for (const auto& [spelling, text] : pt2::fields(definition.at(key))) {
    size_t end = 0;
    const char32_t character = spelling.empty() ? 0 : next_code_point(spelling, end);
    if (spelling.empty() || end != spelling.size()) throw InputError("{} has a key that is not one character", key);
    is_replaced_[character] = true;
    texts_[character] = short_text(text, key);
  }
}

const std::string* Replacements::find(char32_t character) const {
  return is_replaced_[character] ? &texts_.at(character) : nullptr;
}

std::string Replacements::applied_to(std::string_view text) const {
  return with_replacements(text, [&](char32_t character) { return find(character); });
}

}  // namespace throng::tokenizing
