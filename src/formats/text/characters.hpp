// What a tokenizer knows about single characters. It comes from the definition and not from ICU, because Python, its
// regex module and ICU each have a version of Unicode of their own, and a model's tokens must not change with ICU's.
#pragma once

#include <bitset>
#include <string>
#include <string_view>
#include <unordered_map>

#include "formats/text/definition.hpp"

namespace throng::tokenizing {

class CharacterClass {
 public:
  /// From the ranges of code points in the definition's classes.NAME.
  CharacterClass(const Json& definition, const char* name);

  bool has(char32_t character) const { return members_[character]; }
  /// The end of the members that follow each other from byte `at`.
  size_t end_of_run(std::string_view text, size_t at) const;
  std::string removed_from(std::string_view text) const;

 private:
  std::bitset<kCodePoints> members_;
};

/// Characters, each with the text that takes its place.
class Replacements {
 public:
  Replacements(const Json& definition, const char* key);

  /// Null for a character that stays.
  const std::string* find(char32_t character) const;
  std::string applied_to(std::string_view text) const;

 private:
  std::bitset<kCodePoints> is_replaced_;  ///< spares most characters the hashing
  std::unordered_map<char32_t, std::string> texts_;
};

}  // namespace throng::tokenizing
