// Checks of text encodings, for text that must be stored exactly as it was meant.
#pragma once

#include <string>
#include <string_view>

namespace throng {

/// Whether all of `bytes` are well-formed UTF-8: no surrogate, no overlong form, and no character that is cut short.
bool is_valid_utf8(std::string_view bytes);

/// The longest start of the UTF-8 `text` that has at most `most_bytes` and ends between two characters.
std::string_view utf8_prefix(std::string_view text, size_t most_bytes);

/// Like trim(), for all that Unicode calls white space, such as the no-break and the ideographic space.
std::string_view trim_unicode(std::string_view text);

/// Whether to_utf8() knows an encoding of this name.
bool is_known_encoding(const std::string& name);

}  // namespace throng
