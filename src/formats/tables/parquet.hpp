// Parquet files, through Apache Arrow. Arrow brings many libraries with it, so it is linked into a module of its own,
// libthrong_parquet.so, which is loaded only to read such a file.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/files.hpp"

namespace throng {

/// Its methods throw a std::runtime_error with Arrow's reason.
class ParquetFile {
 public:
  struct Column {
    enum class Kind { kBytes, kText, kNumber, kOther };
    std::string name;  ///< a struct's member is named as in "image.bytes"
    Kind kind = Kind::kOther;
  };
  /// Each call gives the next row's value, with a number as text, or nothing for a null.
  using Values = std::function<std::optional<std::string>()>;

  virtual ~ParquetFile() = default;

  virtual std::vector<Column> columns() const = 0;
  /// [row groups] The number of rows in each.
  virtual std::vector<int64_t> group_rows() const = 0;
  /// Empty if the file has no such key.
  virtual std::string metadata(const std::string& key) const = 0;
  /// Reads a page at a time. The column's kind must not be kOther.
  virtual Values read(int group, int column) const = 0;
};

/// Throws an InputError if Throng was built without Arrow.
std::unique_ptr<ParquetFile> open_parquet(const Path& path);

}  // namespace throng

/// The module's one entry. The caller owns the result.
extern "C" throng::ParquetFile* throng_open_parquet(const char* path);
