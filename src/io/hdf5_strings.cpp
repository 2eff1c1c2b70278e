#include "io/hdf5_strings.hpp"

#include <hdf5.h>

#include <algorithm>
#include <cstring>

#include "core/activity.hpp"
#include "core/error.hpp"

namespace throng::h5 {
namespace {

constexpr int64_t kStringsInWrite = 1 << 16;
/// What HDF5 stores for a string of variable length, besides its characters.
constexpr int64_t kBytesPerReference = 40;

/// The one length to which all are padded, or 0 if that would take over twice the room of variable lengths.
int64_t padded_width(const StringSizes& sizes) {
  const int64_t width = std::max<int64_t>(sizes.longest, 1);
  return width * sizes.count > 2 * (sizes.bytes + sizes.count * kBytesPerReference) ? 0 : width;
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

StringWriter::StringWriter(const File& file, const std::string& name, const StringSizes& sizes)
    : what_(fmt::format("cannot write \"{}\" of {}", name, file.path().string())),
      count_(sizes.count),
      width_(padded_width(sizes)),
      type_(H5Tcopy(H5T_C_S1), what_) {
  check(H5Tset_size(type_, width_ > 0 ? width_ : H5T_VARIABLE), what_);
  check(H5Tset_strpad(type_, H5T_STR_NULLPAD), what_);
  check(H5Tset_cset(type_, H5T_CSET_UTF8), what_);
  const hsize_t extent = count_;
  const Handle space(H5Screate_simple(1, &extent, nullptr), what_);
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE), what_);
  check(H5Pset_obj_track_times(creation, false), what_);
  dataset_ = Handle(H5Dcreate2(file.id(), name.c_str(), type_, space, H5P_DEFAULT, creation, H5P_DEFAULT), what_);
}

void StringWriter::add(std::string_view text) {
  require(width_ == 0 || std::ssize(text) <= width_, "a string must fit the sizes that its writer was given");
  slab_.emplace_back(text);
  if (std::ssize(slab_) == kStringsInWrite) write_slab();
}

void StringWriter::close() {
  if (!slab_.empty()) write_slab();
  require(written_ == count_, "a writer must get as many strings as it was told");
  dataset_.close(what_);
}

void StringWriter::write_slab() {
  std::string padded(slab_.size() * width_, '\0');
  std::vector<const char*> pointers(slab_.size());
  for (size_t i = 0; i < slab_.size(); ++i) {
    slab_[i].copy(padded.data() + i * width_, width_);
    pointers[i] = slab_[i].c_str();
  }
  const hsize_t start = written_;
  const hsize_t size = slab_.size();
  const Handle space(H5Dget_space(dataset_), what_);
  check(H5Sselect_hyperslab(space, H5S_SELECT_SET, &start, nullptr, &size, nullptr), what_);
  const Handle memory(H5Screate_simple(1, &size, nullptr), what_);
  const void* values = width_ > 0 ? padded.data() : static_cast<const void*>(pointers.data());
  check(H5Dwrite(dataset_, type_, memory, space, H5P_DEFAULT, values), what_);
  written_ += std::ssize(slab_);
  slab_.clear();
  beat();
}

void write_strings(const File& file, const std::string& name, int64_t count,
                   const std::function<std::vector<std::string>(Range)>& slab) {
  StringSizes sizes;
  for (const Range rows : chunks({0, count}, kStringsInWrite)) {
    for (const std::string& text : slab(rows)) sizes.add(text);
  }
  StringWriter writer(file, name, sizes);
  for (const Range rows : chunks({0, count}, kStringsInWrite)) {
    for (const std::string& text : slab(rows)) writer.add(text);
  }
  writer.close();
}

void write_strings(const File& file, const std::string& name, const std::vector<std::string>& strings) {
  write_strings(file, name, std::ssize(strings), [&](Range rows) {
    return std::vector<std::string>(strings.begin() + rows.begin, strings.begin() + rows.end);
  });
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
