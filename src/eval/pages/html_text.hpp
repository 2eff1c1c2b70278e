// Users' text, such as a file's name, made fit to stand in a web page.
#pragma once

#include <string>
#include <string_view>

namespace throng {

/// `text` as valid UTF-8 that means nothing to HTML, in an element or a quoted attribute. Bytes that are not UTF-8 are
/// spelled out as \xff, and characters that do not show or that reorder their neighbours as \u202e. Newlines stay.
std::string html_text(std::string_view text);

}  // namespace throng
