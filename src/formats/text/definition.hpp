// Reading the fields of a tokenizer's definition, of which any may be damaged. These throw a Json::exception or an
// InputError, to which the Tokenizer adds the file's name.
#pragma once

#include "core/code_points.hpp"
#include "formats/pt2/json.hpp"

namespace throng::tokenizing {

using pt2::Json;
using TokenId = int32_t;

/// A whole number in [low, high]. `key` names it in the error.
inline int32_t number_between(const Json& number, int64_t low, int64_t high, std::string_view key) {
  const int64_t value = pt2::integer(number);
  if (value < low || value > high) throw InputError("{} has {}, which is outside [{}, {}]", key, value, low, high);
  return static_cast<int32_t>(value);
}

inline TokenId token_id(const Json& number, int64_t vocabulary, std::string_view key) {
  return number_between(number, 0, vocabulary - 1, key);
}

/// What a character or an HTML entity turns into.
inline const std::string& short_text(const Json& string, std::string_view key) {
  constexpr size_t kMostBytes = 16;
  const std::string& text = pt2::text(string);
  if (text.size() > kMostBytes) throw InputError("{} has a text of more than {} bytes", key, kMostBytes);
  return text;
}

}  // namespace throng::tokenizing
