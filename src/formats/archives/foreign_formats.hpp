// The containers in which people keep images, and which Throng does not read.
#pragma once

#include <optional>
#include <string_view>

namespace throng {

struct ForeignFormat {
  std::string_view name;  ///< completes "it is ..."
  std::string_view cure;
};

/// Tells one from a file's first bytes, which may be left empty, or from its name.
std::optional<ForeignFormat> foreign_format(std::string_view file_name, std::string_view head);

}  // namespace throng
