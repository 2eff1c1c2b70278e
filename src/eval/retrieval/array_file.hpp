// The named arrays in any tool's file: .npy, .npz, .fvecs, safetensors, PyTorch or HDF5.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/buffer.hpp"
#include "core/files.hpp"

namespace throng {

/// Narrow numbers are those that fp32 holds exactly.
enum class ElementKind { kNarrowFloat, kWideFloat, kNarrowInteger, kWideInteger, kUInt64, kText };

class StoredArrayReader {
 public:
  virtual ~StoredArrayReader() = default;

  virtual ElementKind kind() const = 0;
  /// `to` is [rows, columns] fp32, fp64 or int64, on the host. A uint64 goes into an int64 bit for bit.
  virtual void read(Range rows, Buffer to) const = 0;
  /// All elements of an array of text.
  virtual std::vector<std::string> texts() const = 0;
  /// Some rows of one that has a text for each row.
  virtual std::vector<std::string> texts(Range rows) const = 0;
  /// Where the elements lie, if the format lets that be other files than the one opened.
  virtual std::set<Path> linked_files() const { return {}; }
};

class ArrayFile {
 public:
  using Shapes = std::map<std::string, std::vector<int64_t>>;

  virtual ~ArrayFile() = default;

  virtual Shapes shapes() const = 0;
  /// What joins the names of nested groups or dicts.
  virtual char separator() const = 0;
  /// Refuses an array whose type cannot be read. The result must not outlive the file.
  virtual std::unique_ptr<StoredArrayReader> open(const std::string& name) const = 0;
  /// A text that describes the whole file. Empty if there is none of that name.
  virtual std::string attribute(const std::string& /*name*/) const { return {}; }
  /// The file beside this one from which the names and labels come, or empty.
  virtual Path names_file() const { return {}; }
};

/// Tells the format from the content, or failing that the extension. Calls HDF5 on this thread.
std::unique_ptr<ArrayFile> open_array_file(const Path& path);

}  // namespace throng
