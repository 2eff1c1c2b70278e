// File names as different systems write them.
#pragma once

#include <string>
#include <string_view>

namespace throng {

/// How deep folders may nest, on a disk or in an archive.
constexpr int kMaxFolderDepth = 64;

/// One spelling for each name: forward slashes, no empty or "." parts, and Unicode's NFC (macOS stores names in NFD).
std::string normal_name(std::string_view name);

/// Whether a part of a normal name is a dotfile, __MACOSX, Thumbs.db or the like.
bool is_clutter(std::string_view name);

/// What comes before, and after, the last slash.
std::string_view folder_part(std::string_view name);
std::string_view file_part(std::string_view name);

}  // namespace throng
