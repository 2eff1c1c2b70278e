#include "core/code_points.hpp"

#include <unicode/normalizer2.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>

#include "core/error.hpp"

namespace throng {

char32_t decode_code_point(std::string_view text, size_t& at) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data() + at);
  const auto available = static_cast<int32_t>(std::min<size_t>(text.size() - at, U8_MAX_LENGTH));
  int32_t length = 0;
  UChar32 character = 0;
  U8_NEXT_OR_FFFD(bytes, length, available, character);  // NOLINT(bugprone-inc-dec-in-conditions): in ICU's macro
  at += length;
  return character;
}

void append_code_point(std::string& text, char32_t character) {
  if (character >= kCodePoints || U_IS_SURROGATE(character)) character = kReplacementCharacter;
  std::array<uint8_t, U8_MAX_LENGTH> bytes{};
  size_t length = 0;
  U8_APPEND_UNSAFE(bytes, length, character);
  text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

std::string valid_utf8(std::string_view text) {
  std::string valid;
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    if (next_code_point(text, at) != kReplacementCharacter) continue;
    valid += text.substr(copied, start - copied);
    append_code_point(valid, kReplacementCharacter);
    copied = at;
  }
  valid += text.substr(copied);
  return valid;
}

bool combines_backwards(char32_t character) {
  static const icu::Normalizer2* const kComposer = [] {
    UErrorCode status = U_ZERO_ERROR;
    const icu::Normalizer2* composer = icu::Normalizer2::getNFCInstance(status);
    if (U_FAILURE(status)) throw Error("ICU failed with {}. Check its installation.", u_errorName(status));
    return composer;
  }();
  return kComposer->hasBoundaryBefore(static_cast<UChar32>(character)) == 0;
}

}  // namespace throng
