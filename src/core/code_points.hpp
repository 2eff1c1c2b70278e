// UTF-8 text, one character at a time.
#pragma once

#include <string>
#include <string_view>

namespace throng {

constexpr char32_t kCodePoints = 0x110000;
constexpr char32_t kReplacementCharacter = 0xFFFD;

/// next_code_point() without its short cut for ASCII.
char32_t decode_code_point(std::string_view text, size_t& at);

/// The character that starts at byte `at`, which moves past it. Bytes that are not UTF-8 give kReplacementCharacter,
/// as many times as they do in Python. `at` must be inside the text.
inline char32_t next_code_point(std::string_view text, size_t& at) {
  const auto byte = static_cast<unsigned char>(text[at]);
  if (byte >= 0x80) return decode_code_point(text, at);
  ++at;
  return byte;
}

/// A surrogate, or a number beyond Unicode, is appended as kReplacementCharacter.
void append_code_point(std::string& text, char32_t character);

/// `text` with kReplacementCharacter for the bytes that are not UTF-8.
std::string valid_utf8(std::string_view text);

/// Whether NFC may join the character to those before it, or move it among them, as it does with an accent.
bool combines_backwards(char32_t character);

}  // namespace throng
