// Images that a list refers to by name, in a folder, a tar or a zip file.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "core/files.hpp"
#include "formats/images/image.hpp"

namespace throng {

/// Only a picture's extension is taken off.
std::string without_extension(const std::string& name);

/// Empty if there is no such file under any picture's extension.
Path find_image_file(const Path& folder, const std::string& name);

/// Calls visit(i, bytes) once for each names[i] that `store` holds, in any order, and returns the other i, sorted.
/// An archive is read in order, and may wrap its images in further folders. Names may repeat, and are compared as
/// normal_name()s; where only the extension differs (.jpg, .PNG), that image is taken.
/// Throws an InputError if `store` is missing or damaged.
std::vector<size_t> read_named_images(const Path& store, const std::vector<std::string>& names,
                                      const std::function<void(size_t index, Bytes bytes)>& visit);

/// Whether read_named_images() would find `name` in a folder.
bool has_named_image(const Path& folder, const std::string& name);

}  // namespace throng
