#include "io/hdf5_strings.hpp"

#include <hdf5.h>

#include <algorithm>
#include <cstring>

#include "core/error.hpp"

namespace throng::h5 {
namespace {

constexpr int64_t kStringsInWrite = 1 << 16;
/// What HDF5 stores for a string of variable length, besides its characters.
constexpr int64_t kBytesPerReference = 40;

/// The one length to which all are padded, or 0 if that would take over twice the room of variable lengths.
int64_t padded_width(const std::vector<std::string>& strings) {
  int64_t width = 1;
  int64_t variable_bytes = 0;
  for (const std::string& text : strings) {
    width = std::max(width, std::ssize(text));
    variable_bytes += std::ssize(text) + kBytesPerReference;
  }
  return width * std::ssize(strings) > 2 * variable_bytes ? 0 : width;
}

std::vector<std::string> read_selected_strings(const Dataset& dataset, int64_t count, hid_t memory, hid_t selection,
                                               std::string_view what) {
  const Handle type(H5Dget_type(dataset.id()), what);
  std::vector<std::string> strings;
  if (count == 0) return strings;
  if (H5Tis_variable_str(type) > 0) {
    std::vector<char*> pointers(count);
    check(H5Dread(dataset.id(), type, memory, selection, H5P_DEFAULT, static_cast<void*>(pointers.data())), what);
    for (char* characters : pointers) {
      strings.emplace_back(characters != nullptr ? characters : "");
      H5free_memory(characters);
    }
    return strings;
  }
  const size_t width = H5Tget_size(type);
  std::string padded(count * width, '\0');
  check(H5Dread(dataset.id(), type, memory, selection, H5P_DEFAULT, padded.data()), what);
  for (size_t at = 0; at < padded.size(); at += width) strings.emplace_back(&padded[at], strnlen(&padded[at], width));
  return strings;
}

}  // namespace

void write_strings(const File& file, const std::string& name, const std::vector<std::string>& strings) {
  const std::string what = fmt::format("cannot write \"{}\" of {}", name, file.path().string());
  const int64_t width = padded_width(strings);
  const Handle type(H5Tcopy(H5T_C_S1), what);
  check(H5Tset_size(type, width > 0 ? width : H5T_VARIABLE), what);
  check(H5Tset_strpad(type, H5T_STR_NULLPAD), what);
  check(H5Tset_cset(type, H5T_CSET_UTF8), what);
  const hsize_t extent = strings.size();
  const Handle space(H5Screate_simple(1, &extent, nullptr), what);
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE), what);
  check(H5Pset_obj_track_times(creation, false), what);
  const Handle dataset(H5Dcreate2(file.id(), name.c_str(), type, space, H5P_DEFAULT, creation, H5P_DEFAULT), what);
  for (const Range part : chunks({0, std::ssize(strings)}, kStringsInWrite)) {
    std::string padded(part.size() * width, '\0');
    std::vector<const char*> pointers(part.size());
    for (int64_t i = 0; i < part.size(); ++i) {
      strings[part.begin + i].copy(padded.data() + i * width, width);
      pointers[i] = strings[part.begin + i].c_str();
    }
    const hsize_t start = part.begin;
    const hsize_t size = part.size();
    check(H5Sselect_hyperslab(space, H5S_SELECT_SET, &start, nullptr, &size, nullptr), what);
    const Handle memory(H5Screate_simple(1, &size, nullptr), what);
    const void* values = width > 0 ? padded.data() : static_cast<const void*>(pointers.data());
    check(H5Dwrite(dataset, type, memory, space, H5P_DEFAULT, values), what);
  }
}

bool holds_strings(const Dataset& dataset) {
  return H5Tget_class(Handle(H5Dget_type(dataset.id()), "cannot read a data set's type")) == H5T_STRING;
}

std::vector<std::string> read_strings(const Dataset& dataset, std::string_view what) {
  return read_selected_strings(dataset, dataset.rows() * dataset.columns(), H5S_ALL, H5S_ALL, what);
}

std::vector<std::string> read_strings(const Dataset& dataset, Range rows, std::string_view what) {
  std::vector<hsize_t> sizes(dataset.shape().begin(), dataset.shape().end());
  std::vector<hsize_t> starts(sizes.size());
  starts.at(0) = rows.begin;
  sizes.at(0) = rows.size();
  const Handle selection(H5Dget_space(dataset.id()), what);
  check(H5Sselect_hyperslab(selection, H5S_SELECT_SET, starts.data(), nullptr, sizes.data(), nullptr), what);
  const Handle memory(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr), what);
  return read_selected_strings(dataset, rows.size() * dataset.columns(), memory, selection, what);
}

}  // namespace throng::h5
