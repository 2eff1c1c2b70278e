// The first step of tokenising: what open_clip does to a text with ftfy, html.unescape and str's methods.
// docs/captions.md lists the steps, and where they differ from open_clip's.
#pragma once

#include <string>
#include <string_view>

#include "formats/text/characters.hpp"
#include "formats/text/html_entities.hpp"

namespace throng::tokenizing {

class Cleaner {
 public:
  explicit Cleaner(const Json& definition);

  /// Takes any bytes and gives UTF-8, in time that is linear in their number.
  std::string clean(std::string_view text) const;

 private:
  std::string repair_lines(std::string_view text) const;
  std::string repair_line(std::string_view line, bool undo_entities) const;
  std::string without_terminal_escapes(std::string_view text) const;
  std::string with_single_spaces(std::string_view text) const;
  std::string convert_named(std::string_view text, std::string (*convert)(std::string_view)) const;

  HtmlEntities entities_;
  Replacements replacements_;  ///< of ligatures, wide letters, curly quotes and line ends
  Replacements punctuation_;   ///< empty unless open_clip's `clean` asks for it
  CharacterClass named_;       ///< what the importer's Python knew of Unicode
  CharacterClass controls_;
  CharacterClass digits_;
  CharacterClass spaces_;
  bool lowers_case_;
};

}  // namespace throng::tokenizing
