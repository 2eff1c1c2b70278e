#include "eval/pages/html_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace throng {
namespace {

struct Character {
  uint32_t code = 0;
  size_t bytes = 0;  ///< 0 if the text does not start with valid UTF-8
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, 1};
  const size_t bytes = std::countl_one(lead);
  if (bytes < 2 || bytes > 4 || bytes > text.size()) return {};
  uint32_t code = lead & (0x7FU >> bytes);
  for (const unsigned char next : text.substr(1, bytes - 1)) {
    if ((next & 0xC0) != 0x80) return {};
    code = code << 6 | (next & 0x3F);
  }
  constexpr std::array<uint32_t, 5> kLeastOfLength{0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code < kLeastOfLength[bytes] || code > 0x10FFFF || is_surrogate ? Character{} : Character{code, bytes};
}

/// Controls, marks of direction, and spaces without width. The two joiners stay, since Persian and emoji need them.
bool is_hidden(uint32_t code) {
  constexpr std::array<std::array<uint32_t, 2>, 10> kRanges{{{0x00, 0x09},
                                                             {0x0B, 0x1F},
                                                             {0x7F, 0x9F},
                                                             {0x061C, 0x061C},
                                                             {0x200B, 0x200B},
                                                             {0x200E, 0x200F},
                                                             {0x2028, 0x202E},
                                                             {0x2060, 0x206F},
                                                             {0xFEFF, 0xFEFF},
                                                             {0xFFFE, 0xFFFF}}};
  return std::ranges::any_of(kRanges, [code](const auto& range) { return range[0] <= code && code <= range[1]; });
}

std::string_view entity_of(uint32_t code) {
  switch (code) {
    case '&':
      return "&amp;";
    case '<':
      return "&lt;";
    case '>':
      return "&gt;";
    case '"':
      return "&quot;";
    case '\'':
      return "&#39;";
    default:
      return {};
  }
}

}  // namespace

std::string html_text(std::string_view text) {
  std::string html;
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    if (bytes == 0 || (bytes == 1 && is_hidden(code))) {
      html += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    } else if (is_hidden(code)) {
      html += fmt::format("\\u{:04x}", code);
    } else {
      const std::string_view entity = entity_of(code);
      html += entity.empty() ? text.substr(0, bytes) : entity;
    }
    text.remove_prefix(std::max<size_t>(bytes, 1));
  }
  return html;
}

}  // namespace throng
