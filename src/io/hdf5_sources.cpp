#include "io/hdf5_sources.hpp"

#include <hdf5.h>

#include <optional>
#include <sstream>
#include <utility>

#include "core/error.hpp"

namespace throng::h5 {
namespace {

constexpr std::string_view kWhat = "cannot find where an array is stored";

using Place = std::pair<Path, std::string>;  ///< a file, and an array's name in it

/// Calls one of HDF5's functions that end with a buffer and its size, and return the length of the text.
template <class Function, class... Arguments>
std::string text_from(Function function, const Arguments&... arguments) {
  const ssize_t length = function(arguments..., nullptr, 0);
  check(length, kWhat);
  std::string text(length, '\0');
  check(function(arguments..., text.data(), text.size() + 1), kWhat);
  return text;
}

/// Opens the file that a virtual data set in `holder` calls `name`, if it is anywhere that HDF5 would look.
/// `prefixes` is HDF5_VDS_PREFIX: folders with colons between them.
std::optional<File> open_part(const Path& name, const Path& holder, const std::string& prefixes) {
  if (name == ".") return File::open(holder);
  if (name.is_absolute() && File::is_hdf5(name)) return File::open(name);
  const Path relative = name.is_absolute() ? name.filename() : name;
  std::vector<Path> folders;
  std::istringstream list(prefixes);
  for (std::string prefix; std::getline(list, prefix, ':');) folders.emplace_back(prefix);
  folders.insert(folders.end(), {folder_of(holder), ".", folder_of(std::filesystem::canonical(holder))});
  for (const Path& folder : folders) {
    if (File::is_hdf5(folder / relative)) return File::open(folder / relative);
  }
  return std::nullopt;
}

void add_places(const Dataset& dataset, std::set<Place>& places) {
  const Path holder = text_from(H5Fget_name, dataset.id());
  if (!places.emplace(std::filesystem::canonical(holder), text_from(H5Iget_name, dataset.id())).second) return;
  const Handle creation(H5Dget_create_plist(dataset.id()), kWhat);
  if (H5Pget_layout(creation) != H5D_VIRTUAL) return;
  const std::string prefixes = text_from(H5Pget_virtual_prefix, Handle(H5Dget_access_plist(dataset.id()), kWhat));
  size_t parts = 0;
  check(H5Pget_virtual_count(creation, &parts), kWhat);
  for (size_t part = 0; part < parts; ++part) {
    const std::string name = text_from(H5Pget_virtual_filename, creation, part);
    const std::string array = text_from(H5Pget_virtual_dsetname, creation, part);
    if ((name + array).find('%') != std::string::npos) continue;  // a pattern, which stands for those parts that exist
    const std::optional<File> file = open_part(name, holder, prefixes);
    if (!file || !file->has_dataset(array)) {
      throw InputError(
          "{} takes rows from \"{}\" of {}, which is missing. Put that file back, or join the parts again.",
          holder.string(), array, name);
    }
    add_places(file->dataset(array), places);
  }
}

}  // namespace

std::set<Path> source_files(const Dataset& dataset) {
  std::set<Place> places;
  add_places(dataset, places);
  std::set<Path> files;
  for (const Place& place : places) files.insert(place.first);
  return files;
}

}  // namespace throng::h5
