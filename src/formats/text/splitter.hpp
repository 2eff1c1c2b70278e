// The second step of tokenising: cutting a clean text into the pieces within which tokens are merged.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/text/characters.hpp"

namespace throng::tokenizing {

class Splitter {
 public:
  explicit Splitter(const Json& definition);

  /// The first piece from byte `at` on, which moves past it: a special token or a contraction such as "'ll", a run of
  /// letters, one digit, or a run of other symbols. It is empty if the text has no more.
  std::string_view next_piece(std::string_view text, size_t& at) const;

 private:
  /// For each of its characters, those that match it when case is ignored.
  using Literal = std::vector<std::u32string>;

  /// `start` if no piece starts there.
  size_t end_of_piece(std::string_view text, size_t start) const;

  std::vector<Literal> literals_;  ///< in the order in which they are tried
  std::bitset<kCodePoints> starts_literal_;
  CharacterClass letters_;
  CharacterClass numbers_;
  CharacterClass symbols_;
};

}  // namespace throng::tokenizing
