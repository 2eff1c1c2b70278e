// The last step of tokenising, byte-pair encoding: a piece starts as a token for each byte, and neighbours are merged.
#pragma once

#include <array>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/text/definition.hpp"

namespace throng::tokenizing {

class BytePairs {
 public:
  BytePairs(const Json& definition, int64_t vocabulary);

  /// Merges the pair of the lowest rank wherever it stands, from left to right, and so on until no pair has a rank.
  /// Appends the tokens that remain. A piece of n bytes takes n log n steps, and must not be empty.
  void encode(std::string_view piece, std::vector<TokenId>& tokens) const;

 private:
  class Merging;

  struct Merge {
    int32_t rank = 0;
    TokenId merged = 0;
  };

  static uint64_t key_of(TokenId left, TokenId right) { return (static_cast<uint64_t>(left) << 32) | right; }

  std::array<TokenId, 256> byte_ids_;
  std::array<TokenId, 256> last_byte_ids_;  ///< the byte that ends a piece has a token of its own
  std::unordered_map<uint64_t, Merge> merges_;
};

}  // namespace throng::tokenizing
