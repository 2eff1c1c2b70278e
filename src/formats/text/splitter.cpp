#include "formats/text/splitter.hpp"

namespace throng::tokenizing {
namespace {

std::u32string code_points_of(std::string_view text) {
  std::u32string characters;
  for (size_t at = 0; at < text.size();) characters += next_code_point(text, at);
  return characters;
}

/// `start` if the literal is not there.
size_t end_of_literal(const std::vector<std::u32string>& literal, std::string_view text, size_t start) {
  size_t end = start;
  for (const std::u32string& spellings : literal) {
    if (end == text.size() || spellings.find(next_code_point(text, end)) == std::u32string::npos) return start;
  }
  return end;
}

}  // namespace

Splitter::Splitter(const Json& definition)
    : letters_(definition, "letters"), numbers_(definition, "numbers"), symbols_(definition, "symbols") {
  for (const Json& stored : pt2::items(definition.at("literals"))) {
    Literal& literal = literals_.emplace_back();
    for (const Json& spellings : pt2::items(stored)) literal.push_back(code_points_of(pt2::text(spellings)));
    if (literal.empty()) throw InputError("literals has an empty one");
    for (const char32_t character : literal.front()) starts_literal_[character] = true;
  }
}

std::string_view Splitter::next_piece(std::string_view text, size_t& at) const {
  while (at < text.size()) {
    const size_t start = at;
    at = end_of_piece(text, start);
    if (at > start) return text.substr(start, at - start);
    next_code_point(text, at);  // white space, which belongs to no piece
  }
  return {};
}

size_t Splitter::end_of_piece(std::string_view text, size_t start) const {
  size_t after_first = start;
  const char32_t first = next_code_point(text, after_first);
  if (starts_literal_[first]) {
    for (const Literal& literal : literals_) {
      if (const size_t end = end_of_literal(literal, text, start); end > start) return end;
    }
  }
  if (letters_.has(first)) return letters_.end_of_run(text, after_first);
  if (numbers_.has(first)) return after_first;
  return symbols_.end_of_run(text, start);
}

}  // namespace throng::tokenizing
