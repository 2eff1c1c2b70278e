#include "core/text.hpp"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <optional>

namespace throng {
namespace {

size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

const char* likely_encoding(std::string_view bytes) {
  if (bytes.size() < 2) return "UTF-8";
  if (bytes.starts_with("\xFF\xFE") || (bytes[0] != '\0' && bytes[1] == '\0')) return "UTF-16LE";
  if (bytes.starts_with("\xFE\xFF") || (bytes[0] == '\0' && bytes[1] != '\0')) return "UTF-16BE";
  return "UTF-8";
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  return text.substr(std::min(first, text.size()), text.find_last_not_of(kSpace) + 1 - first);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string printable(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if ((code < 0x20 && letter != '\n' && letter != '\t') || code == 0x7F) {
      shown += fmt::format("\\x{:02x}", code);
    } else {
      shown += letter;
    }
  }
  return shown;
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string lower = lower_case(word);
  return std::ranges::min(candidates, {},
                          [&](const std::string& one) { return edit_distance(lower, lower_case(one)); });
}

std::optional<std::string> to_utf8(std::string& bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return std::nullopt;
  std::string text;
  std::string piece(1 << 16, '\0');
  char* in = bytes.data();
  size_t in_left = bytes.size();
  while (in_left > 0) {
    char* out = piece.data();
    size_t out_left = piece.size();
    if (iconv(converter, &in, &in_left, &out, &out_left) == static_cast<size_t>(-1) && errno != E2BIG) break;
    text.append(piece.data(), out);
  }
  iconv_close(converter);
  return in_left == 0 ? std::optional(std::move(text)) : std::nullopt;
}

std::string decode_text(std::string bytes) {
  std::optional<std::string> decoded = to_utf8(bytes, likely_encoding(bytes));
  if (!decoded) decoded = to_utf8(bytes, "WINDOWS-1252");
  std::string text = decoded ? std::move(*decoded) : std::move(bytes);

  size_t kept = 0;
  for (size_t i = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < text.size(); ++i) {
    if (text[i] == '\r' && i + 1 < text.size() && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

}  // namespace throng
