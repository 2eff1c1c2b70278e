// Netpbm's PBM, PGM and PPM, as text (P1 to P3) and as bytes (P4 to P6).
#include <algorithm>
#include <cctype>

#include "core/error.hpp"
#include "core/partition.hpp"
#include "formats/images/codecs.hpp"

namespace throng {
namespace {

[[noreturn]] void refuse_truncated() { throw InputError("the PGM or PPM is truncated"); }

/// Takes a number, after any white space and comments, off the front of `rest`.
int64_t take_number(std::string_view& rest, size_t most_digits = 10) {
  while (!rest.empty() && (rest[0] == '#' || std::isspace(static_cast<unsigned char>(rest[0])) != 0)) {
    rest.remove_prefix(rest[0] == '#' ? std::min(rest.find_first_of("\r\n"), rest.size()) : 1);
  }
  if (rest.empty()) refuse_truncated();
  int64_t value = 0;
  size_t digits = 0;
  for (; digits < std::min(most_digits, rest.size()) && rest[digits] >= '0' && rest[digits] <= '9'; ++digits) {
    value = value * 10 + (rest[digits] - '0');
  }
  if (digits == 0) throw InputError("the PGM or PPM has something else where a number belongs");
  rest.remove_prefix(digits);
  return value;
}

}  // namespace

void codecs::decode_pnm(Bytes bytes, Image& image, int64_t most_pixels) {
  const int kind = as_text(bytes)[1] - '0';
  const bool is_text = kind <= 3;
  const bool is_bitmap = kind % 3 == 1;
  const int channels = kind % 3 == 0 ? 3 : 1;
  std::string_view rest = as_text(bytes).substr(2);
  const int64_t width = take_number(rest);
  const int64_t height = take_number(rest);
  const int64_t white = is_bitmap ? 1 : take_number(rest);
  check_size(width, height, most_pixels);
  if (white < 1 || white > 65535) throw InputError("the PGM or PPM gives {} as its greatest value", white);

  const int64_t depth = !is_text && white > 255 ? 2 : 1;
  const int64_t row_bytes = kind == 4 ? ceil_div(width, 8) : width * channels * depth;
  if (std::ssize(rest) < 1 + row_bytes * height) refuse_truncated();
  const Bytes raster = as_bytes(rest).subspan(1);
  const auto sample = [&](int y, int64_t i) -> int64_t {
    if (is_text) return take_number(rest, is_bitmap ? 1 : 10);
    if (is_bitmap) return integer_at(raster, y * row_bytes + i / 8, 1) >> (7 - i % 8) & 1;
    return integer_at(raster, y * row_bytes + i * depth, depth, true);
  };

  image.reshape(static_cast<int>(width), static_cast<int>(height));
  for (int y = 0; y < height; ++y) {
    for (int64_t i = 0; i < width * channels; ++i) {
      const int64_t level = (std::min(sample(y, i), white) * 255 + white / 2) / white;
      std::fill_n(image.row(y) + i * 3 / channels, 3 / channels, is_bitmap ? 255 - level : level);
    }
  }
}

}  // namespace throng
