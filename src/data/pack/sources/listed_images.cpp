#include "data/pack/sources/listed_images.hpp"

#include "core/error.hpp"
#include "formats/archives/image_store.hpp"
#include "formats/archives/names.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng::pack {

void ListedImages::index_by_name() {
  for_each_file(root_, [this](const std::string& path) {
    if (!named_like_image(path)) return;
    const std::string name = normal_name(path);
    const auto [entry, is_new] = by_stem_.emplace(without_extension(std::string(file_part(name))), Found{name});
    entry->second.has_namesake = !is_new;
  });
}

const ListedImages::Found* ListedImages::find(const std::string& name) const {
  const auto found = is_indexed() ? by_stem_.find(without_extension(normal_name(name))) : by_stem_.end();
  return found != by_stem_.end() ? &found->second : nullptr;
}

std::string ListedImages::relative_name(const std::string& name) const {
  const Found* found = find(name);
  return found != nullptr ? found->relative_name : name;
}

Path ListedImages::path_of(const std::string& name) const {
  const bool may_lack_extension = name.find_first_of("/\\") != std::string::npos && !named_like_image(name);
  const Path found = may_lack_extension ? find_image_file(root_, name) : Path();
  return found.empty() ? locate(root_, relative_name(name)) : found;
}

bool ListedImages::exists(const std::string& name) const {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path_of(name), ignored);
}

bool ListedImages::is_ambiguous(const std::string& name) const {
  const Found* found = find(name);
  return found != nullptr && found->has_namesake;
}

void ListedImages::read(const std::string& name, int64_t line, const ReadRequest& request, RawSample& sample) const {
  const Path file = path_of(name);
  if (is_indexed()) sample.name = relative_name(name);
  sample.file_stamp = file_stamp(file);
  if (is_ambiguous(name)) {
    sample.problem = "several files under --root have this name";
  } else if (sample.file_stamp == 0) {
    sample.problem = fmt::format("there is no such file; paths are relative to the list, or to --root (line {}: {})",
                                 line, file.string());
  } else {
    try {
      if (request.labels.uses_file()) sample.label = request.labels.label_beside(file);
      if (!request.names_only) sample.bytes = read_image_file(file);
    } catch (const InputError& error) {
      sample.problem = error.what();
    }
  }
}

}  // namespace throng::pack
