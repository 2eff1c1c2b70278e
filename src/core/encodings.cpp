#include "core/encodings.hpp"

#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/ustring.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <cstdint>

#include "core/code_points.hpp"
#include "core/error.hpp"

namespace throng {

bool is_valid_utf8(std::string_view bytes) {
  require(bytes.size() <= INT32_MAX, "ICU counts a text's bytes in 32 bits");
  UErrorCode status = U_ZERO_ERROR;
  int32_t length = 0;
  // Without room for a result, ICU only checks the text and measures it.
  u_strFromUTF8(nullptr, 0, &length, bytes.data(), static_cast<int32_t>(bytes.size()), &status);
  return status != U_INVALID_CHAR_FOUND;
}

std::string_view utf8_prefix(std::string_view text, size_t most_bytes) {
  if (text.size() <= most_bytes) return text;
  while (most_bytes > 0 && U8_IS_TRAIL(text[most_bytes])) --most_bytes;
  return text.substr(0, most_bytes);
}

std::string_view trim_unicode(std::string_view text) {
  size_t begin = text.size();
  size_t end = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    if (u_isUWhiteSpace(static_cast<UChar32>(next_code_point(text, at))) != 0) continue;
    begin = std::min(begin, start);
    end = at;
  }
  return begin < end ? text.substr(begin, end - begin) : std::string_view();
}

bool is_known_encoding(const std::string& name) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUConverterPointer converter(ucnv_open(name.c_str(), &status));
  return U_SUCCESS(status) != 0;
}

}  // namespace throng
