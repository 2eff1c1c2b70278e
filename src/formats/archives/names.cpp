#include "formats/archives/names.hpp"

#include <algorithm>
#include <array>

#include "core/text.hpp"

namespace throng {

std::string normal_name(std::string_view name) {
  std::string normal;
  for (size_t begin = 0, end = 0; begin < name.size(); begin = end + 1) {
    end = std::min(name.find_first_of("/\\", begin), name.size());
    const std::string_view part = name.substr(begin, end - begin);
    if (part.empty() || part == ".") continue;
    if (!normal.empty()) normal += '/';
    normal += part;
  }
  return composed(normal);
}

bool is_clutter(std::string_view name) {
  static constexpr std::array kNames{"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"};
  for (; !name.empty(); name = folder_part(name)) {
    const std::string_view part = file_part(name);
    if ((part.starts_with('.') && part != "..") || std::ranges::count(kNames, lower_case(part)) > 0) return true;
  }
  return false;
}

std::string_view folder_part(std::string_view name) {
  const size_t slash = name.rfind('/');
  return name.substr(0, slash == std::string_view::npos ? 0 : slash);
}

std::string_view file_part(std::string_view name) { return name.substr(name.rfind('/') + 1); }

}  // namespace throng
