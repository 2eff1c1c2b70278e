#include "io/hdf5_strings.hpp"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.hpp"

namespace throng::h5 {
namespace {

constexpr int64_t kStringsInWrite = 1 << 16;

}  // namespace

void write_strings(const File& file, const Communicator& ranks, const std::string& name,
                   const std::vector<std::string>& strings) {
  const std::string what = fmt::format("cannot write \"{}\" of {}", name, file.path().string());
  std::array<int64_t, 2> shape{std::ssize(strings), 1};
  for (const std::string& text : strings) shape[1] = std::max(shape[1], std::ssize(text));
  ranks.broadcast(host_buffer(std::span<int64_t>(shape)));
  const auto [count, width] = shape;

  const Handle type(H5Tcopy(H5T_C_S1), what);
  check(H5Tset_size(type, width), what);
  check(H5Tset_strpad(type, H5T_STR_NULLPAD), what);
  check(H5Tset_cset(type, H5T_CSET_UTF8), what);
  const hsize_t extent = count;
  const Handle space(H5Screate_simple(1, &extent, nullptr), what);
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE), what);
  check(H5Pset_obj_track_times(creation, false), what);
  const Handle dataset(H5Dcreate2(file.id(), name.c_str(), type, space, H5P_DEFAULT, creation, H5P_DEFAULT), what,
                       true);
  for (const Range part : chunks({0, ranks.is_root() ? count : 0}, kStringsInWrite)) {
    std::string padded(part.size() * width, '\0');
    for (int64_t i = 0; i < part.size(); ++i) strings[part.begin + i].copy(padded.data() + i * width, width);
    const hsize_t start = part.begin;
    const hsize_t size = part.size();
    check(H5Sselect_hyperslab(space, H5S_SELECT_SET, &start, nullptr, &size, nullptr), what);
    const Handle memory(H5Screate_simple(1, &size, nullptr), what);
    check(H5Dwrite(dataset, type, memory, space, H5P_DEFAULT, padded.data()), what);
  }
}

bool holds_strings(const Dataset& dataset) {
  return H5Tget_class(Handle(H5Dget_type(dataset.id()), "cannot read a data set's type")) == H5T_STRING;
}

std::vector<std::string> read_strings(const Dataset& dataset, std::string_view what) {
  const Handle type(H5Dget_type(dataset.id()), what);
  const int64_t count = dataset.rows() * dataset.columns();
  std::vector<std::string> strings;
  if (count == 0) return strings;
  if (H5Tis_variable_str(type) > 0) {
    std::vector<char*> pointers(count);
    check(H5Dread(dataset.id(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<void*>(pointers.data())), what);
    for (char* characters : pointers) {
      strings.emplace_back(characters != nullptr ? characters : "");
      H5free_memory(characters);
    }
    return strings;
  }
  const size_t width = H5Tget_size(type);
  std::string padded(count * width, '\0');
  check(H5Dread(dataset.id(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, padded.data()), what);
  for (size_t at = 0; at < padded.size(); at += width) strings.emplace_back(&padded[at], strnlen(&padded[at], width));
  return strings;
}

}  // namespace throng::h5
