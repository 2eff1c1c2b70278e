// Undoing HTML's "&amp;" and "&#233;", which captions from the web are full of.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "formats/text/characters.hpp"

namespace throng::tokenizing {

class HtmlEntities {
 public:
  explicit HtmlEntities(const Json& definition);

  /// As a browser and Python's html.unescape do, to which "&copy2020" has an entity.
  std::string undo_all(std::string_view text) const;
  /// As ftfy does: only those that end in a semicolon, but also those that were put in capitals, as "&EACUTE;".
  std::string undo_closed(std::string_view text) const;

 private:
  using Names = std::map<std::string, std::string, std::less<>>;

  /// What an ampersand and the `length` bytes after it stand for. A length of 0 says that they are no entity.
  struct Entity {
    size_t length = 0;
    std::string meaning;
  };

  static Names read_names(const Json& definition, const char* key);
  // These take the text after an ampersand.
  Entity numbered_entity(std::string_view rest) const;
  Entity any_entity(std::string_view rest) const;
  Entity closed_entity(std::string_view rest) const;

  Names names_;
  Names closed_names_;
  Replacements numbered_;  ///< the numbers that do not stand for the character with that code point
};

}  // namespace throng::tokenizing
