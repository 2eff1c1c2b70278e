#include "core/encodings.hpp"

#include <unicode/ucnv.h>
#include <unicode/ustring.h>
#include <unicode/utf8.h>

#include <cstdint>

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

bool is_known_encoding(const std::string& name) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUConverterPointer converter(ucnv_open(name.c_str(), &status));
  return U_SUCCESS(status) != 0;
}

}  // namespace throng
