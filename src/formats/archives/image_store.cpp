#include "formats/archives/image_store.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/error.hpp"
#include "formats/archives/archive.hpp"
#include "formats/archives/names.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;
using Visitor = std::function<void(size_t, Bytes)>;

std::vector<size_t> read_from_folder(const Path& folder, const std::vector<std::string>& names, const Visitor& visit) {
  std::vector<size_t> missing;
  for (size_t index = 0; index < names.size(); ++index) {
    const Path path = find_image_file(folder, names[index]);
    if (path.empty()) {
      missing.push_back(index);
      continue;
    }
    std::string bytes;
    try {
      bytes = read_image_file(path);
    } catch (const InputError& error) {
      throw InputError("{}: {}. Mend or replace the file.", path.string(), error.what());
    }
    visit(index, as_bytes(bytes));
  }
  return missing;
}

/// Runs `step`, and adds the archive's name to any InputError that it throws.
template <class Step>
auto naming(const Path& archive, Step step) {
  try {
    return step();
  } catch (const InputError& error) {
    throw InputError("{}: {}. Give a folder, or a whole tar or zip file.", archive.string(), error.what());
  }
}

/// Visits the `indices` whose names, as `spell` gives them, end a member's name. Returns the others.
template <class Spelling>
std::vector<size_t> scan_archive(const Path& path, const std::vector<std::string>& names,
                                 const std::vector<size_t>& indices, Spelling spell, const Visitor& visit) {
  std::unordered_map<std::string, std::vector<size_t>> wanted;
  for (const size_t index : indices) wanted[spell(normal_name(names[index]))].push_back(index);
  ArchiveReader archive(path);
  while (naming(path, [&] { return archive.next(); })) {
    std::string bytes;
    const std::string member = spell(archive.name());
    size_t start = 0;
    do {
      if (const auto match = wanted.extract(member.substr(start))) {
        if (bytes.empty()) naming(path / archive.name(), [&] { archive.read(bytes); });
        for (const size_t index : match.mapped()) visit(index, as_bytes(bytes));
      }
      start = member.find('/', start) + 1;
    } while (start != 0);
  }
  std::vector<size_t> missing;
  for (const auto& [name, rest] : wanted) missing.insert(missing.end(), rest.begin(), rest.end());
  std::ranges::sort(missing);
  return missing;
}

}  // namespace

std::string without_extension(const std::string& name) {
  return named_like_image(name) ? name.substr(0, name.rfind('.')) : name;
}

Path find_image_file(const Path& folder, const std::string& name) {
  std::error_code ignored;
  if (Path path = locate(folder, name); fs::is_regular_file(path, ignored)) return path;
  for (const char* extension :
       {".jpg", ".jpeg", ".png", ".JPG", ".JPEG", ".PNG", ".webp", ".bmp", ".ppm", ".pgm", ".gif", ".tif", ".tiff"}) {
    if (Path path = locate(folder, without_extension(name) + extension); fs::is_regular_file(path, ignored)) {
      return path;
    }
  }
  return {};
}

std::vector<size_t> read_named_images(const Path& store, const std::vector<std::string>& names, const Visitor& visit) {
  std::error_code ignored;
  if (fs::is_directory(store, ignored)) return read_from_folder(store, names, visit);
  std::vector<size_t> all(names.size());
  for (size_t index = 0; index < all.size(); ++index) all[index] = index;
  const std::vector<size_t> missing =
      scan_archive(store, names, all, [](const std::string& name) { return name; }, visit);
  const auto stem = [](const std::string& name) {
    return named_like_image(name) ? without_extension(name) + "." : name;
  };
  return missing.empty() ? missing : scan_archive(store, names, missing, stem, visit);
}

bool has_named_image(const Path& folder, const std::string& name) { return !find_image_file(folder, name).empty(); }

}  // namespace throng
