// HDF5 files of plain arrays, with handles that close themselves and errors that name the file.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "core/buffer.hpp"
#include "core/files.hpp"

namespace throng::h5 {

/// Owns one of HDF5's identifiers.
class Handle {
 public:
  Handle() = default;
  /// Throws an error that opens with `what` if `id` says that the call failed.
  Handle(int64_t id, std::string_view what, bool collective = false);
  Handle(Handle&& other) noexcept;
  Handle& operator=(Handle&& other) noexcept;
  ~Handle();

  operator int64_t() const { return id_; }  // NOLINT(google-explicit-constructor): stands in for an hid_t
  /// Unlike the destructor, throws when closing fails.
  void close(std::string_view what);

 private:
  int64_t id_ = -1;
  bool collective_ = false;  ///< closing needs all ranks, so it is skipped while an exception unwinds
};

/// If `status` is negative, throws a FileError where the system failed, and else "`what`: HDF5's innermost reason".
void check(int64_t status, std::string_view what);

/// An array whose first dimension is its rows. A scalar has one row.
class Dataset {
 public:
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t rows() const { return shape_.empty() ? 1 : shape_[0]; }
  int64_t columns() const;
  /// The DType nearest to the stored one. Throws if the elements are not numbers.
  DType type() const;
  /// Whether the elements are uint64, which read() clips as int64 and read_bits() does not.
  bool is_uint64() const;
  /// Refuses an array that is compressed in a way that this HDF5 cannot undo.
  void require_known_filters() const;

  /// Reads `rows` into host memory, converting to its type. Several ranges, in ascending order, land one after another.
  /// In a collective file every rank calls, with an empty range if need be. A transfer is under 2 GiB.
  void read(Range rows, Buffer to) const { read(std::span(&rows, 1), to); }
  void read(std::span<const Range> rows, Buffer to) const;
  /// Reads uint64 elements into int64 memory, bit for bit.
  void read_bits(Range rows, std::span<int64_t> to) const;
  void write(Range rows, Buffer from) const;

  /// Whether HDF5 says that the last transfer really was collective.
  bool last_transfer_was_collective() const;
  int64_t id() const { return id_; }
  /// The byte in the file at which the elements begin, for a data set that create_dataset() made and is not empty.
  uint64_t offset() const;

 private:
  friend class File;
  Dataset(Handle id, std::string description, bool collective);
  Handle select(std::span<const Range> rows) const;
  Handle memory_space(std::span<const Range> rows, const Buffer& buffer) const;

  Handle id_;
  Handle transfer_;
  std::string description_;
  std::vector<int64_t> shape_;
};

struct ParallelAccess {
  bool collective = true;                    ///< otherwise each rank transfers on its own
  std::map<std::string, std::string> hints;  ///< for MPI-IO
};

/// Opened on a Communicator, everything but independent transfers is collective over it. No file is ever locked.
class File {
 public:
  static File open(const Path& path);
  static File open(const Path& path, const Communicator& ranks, const ParallelAccess& access = {});
  static File create(const Path& path);
  static File create(const Path& path, const Communicator& ranks, const ParallelAccess& access = {});
  /// Opens for writing a file that create() made, on one rank.
  static File open_to_extend(const Path& path);
  static bool is_hdf5(const Path& path);

  /// Names may hold slashes. A new data set is contiguous, unfiltered and not filled; bf16 is stored as uint16.
  Dataset create_dataset(const std::string& name, DType type, const std::vector<int64_t>& shape) const;
  Dataset dataset(const std::string& name) const;
  bool has_dataset(const std::string& name) const;
  std::vector<std::string> dataset_names() const;

  /// Attributes of the root group.
  void set_attribute(const std::string& name, int64_t value) const;
  void set_attribute(const std::string& name, const std::string& value) const;
  bool has_attribute(const std::string& name) const;
  int64_t integer_attribute(const std::string& name) const;
  std::string text_attribute(const std::string& name) const;

  /// Unlike the destructor, throws when closing fails. A writer calls it once its Datasets are destroyed.
  void close();
  const Path& path() const { return path_; }
  int64_t id() const { return id_; }

 private:
  File(const Path& path, const Communicator* ranks, const ParallelAccess& access, bool create, bool writable = false);
  void write_attribute(const std::string& name, int64_t type, const void* value) const;
  std::string describe(const char* kind, const std::string& name) const;

  Path path_;
  bool parallel_;
  bool collective_;
  Handle id_;
};

}  // namespace throng::h5
