// Lists of names in HDF5 files that other tools read and write.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "io/hdf5.hpp"

namespace throng::h5 {

/// What must be known of a list before its first string is written.
struct StringSizes {
  int64_t count = 0;
  int64_t bytes = 0;
  int64_t longest = 0;

  void add(std::string_view text) {
    ++count;
    bytes += std::ssize(text);
    longest = std::max(longest, std::ssize(text));
  }
};

/// Writes a list string by string, and holds one slab of it. The list is UTF-8 of one fixed length, or of variable
/// lengths where padding would waste room. Parallel HDF5 cannot write those, so `file` must be open on this rank alone.
class StringWriter {
 public:
  StringWriter(const File& file, const std::string& name, const StringSizes& sizes);

  void add(std::string_view text);
  /// Call it after the last string, before the file is closed.
  void close();

 private:
  void write_slab();

  std::string what_;
  int64_t count_;
  int64_t width_;  ///< 0 for variable lengths
  Handle type_;
  Handle dataset_;
  int64_t written_ = 0;
  std::vector<std::string> slab_;
};

/// These two use a StringWriter. `slab` gives some of the `count` strings, and is asked twice for each.
void write_strings(const File& file, const std::string& name, int64_t count,
                   const std::function<std::vector<std::string>(Range rows)>& slab);
void write_strings(const File& file, const std::string& name, const std::vector<std::string>& strings);

bool holds_strings(const Dataset& dataset);

/// Reads strings of fixed or variable length. An error's message starts with `what`.
std::vector<std::string> read_strings(const Dataset& dataset, std::string_view what);
/// The same for some rows of an array that has at least one dimension.
std::vector<std::string> read_strings(const Dataset& dataset, Range rows, std::string_view what);

}  // namespace throng::h5
