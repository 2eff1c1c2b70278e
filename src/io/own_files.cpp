#include "io/own_files.hpp"

#include <charconv>

#include "core/error.hpp"
#include "io/hdf5.hpp"
#include "io/shard_index.hpp"

namespace throng {

std::string own_format(const Path& path) {
  if (!h5::File::is_hdf5(path)) return {};
  try {
    std::string format = h5::File::open(path).text_attribute("format");
    return format.starts_with("throng-") ? format : "";
  } catch (const Error&) {
    return {};
  }
}

bool opens_as_hdf5(const Path& path) {
  try {
    h5::File::open(path);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool is_named_like_dataset_file(const Path& path) {
  const std::string name = path.filename().string();
  int64_t number = 0;
  std::from_chars(name.data() + (name.find('-') + 1), name.data() + name.size(), number);
  return name == kIndexName || name == shard_path({}, number);
}

}  // namespace throng
