// One spelling for each place in the file system, for comparing paths that users gave.
#pragma once

#include <filesystem>
#include <string>

namespace throng {

/// Absolute, with links resolved and a closing slash, so that the paths inside a folder start with the folder's.
/// The place need not exist. An empty path stays empty.
inline std::string real_path(const std::filesystem::path& path) {
  return path.empty() ? "" : (std::filesystem::weakly_canonical(std::filesystem::absolute(path)) / "").string();
}

}  // namespace throng
