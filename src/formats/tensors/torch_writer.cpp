#include <archive.h>
#include <archive_entry.h>

#include <memory>

#include "formats/bytes/byte_reader.hpp"
#include "formats/tensors/torch_file.hpp"

namespace throng {
namespace {

// Protocol 2, and only the instructions that PyTorch's restricted unpickler takes.
constexpr std::string_view kEmptyOrderedDict = "ccollections\nOrderedDict\n)R";

std::string pickled(std::string_view text) {
  std::string bytes = "X";
  append_little_endian(bytes, static_cast<uint32_t>(text.size()));
  return bytes += text;
}

std::string pickled(int64_t value) {
  std::string bytes = "\x8a\x08";
  append_little_endian(bytes, value);
  return bytes;
}

std::string pickled(const std::vector<int64_t>& tuple) {
  std::string bytes = "(";
  for (const int64_t value : tuple) bytes += pickled(value);
  return bytes += 't';
}

std::string pickled(const NamedTensor& tensor, size_t key) {
  const DType type = tensor.values.type;
  require(type == DType::kFloat32 || type == DType::kInt64, "a saved tensor must be fp32 or int64");
  const std::string storage =
      fmt::format("({}ctorch\n{}Storage\n{}{}{}tQ", pickled("storage"), type == DType::kInt64 ? "Long" : "Float",
                  pickled(std::to_string(key)), pickled("cpu"), pickled(tensor.values.size()));
  return fmt::format("ctorch._utils\n_rebuild_tensor_v2\n({}{}{}{}\x89{}tR", storage, pickled(int64_t{0}),
                     pickled(tensor.shape), pickled(row_major_strides(tensor.shape)), kEmptyOrderedDict);
}

std::string pickled(const std::vector<NamedTensor>& tensors, const Metadata& metadata) {
  std::string bytes = fmt::format("\x80\x02{}(", kEmptyOrderedDict);
  for (size_t key = 0; key < tensors.size(); ++key) bytes += pickled(tensors[key].name) + pickled(tensors[key], key);
  bytes += "u}" + pickled(kTorchMetadataAttribute) + "}(";
  for (const auto& [key, value] : metadata) bytes += pickled(key) + pickled(value);
  return bytes += "usb.";
}

class ZipWriter {
 public:
  explicit ZipWriter(const Path& path) : path_(path) {
    check(archive_write_set_format_zip(zip_.get()) == ARCHIVE_OK);
    check(archive_write_zip_set_compression_store(zip_.get()) == ARCHIVE_OK);
    check(archive_write_open_filename(zip_.get(), path.c_str()) == ARCHIVE_OK);
  }

  void add(const std::string& name, std::string_view bytes) {
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(), archive_entry_free);
    archive_entry_set_pathname(entry.get(), ("archive/" + name).c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
    archive_entry_set_size(entry.get(), std::ssize(bytes));
    check(archive_write_header(zip_.get(), entry.get()) == ARCHIVE_OK);
    while (!bytes.empty()) {
      const la_ssize_t written = archive_write_data(zip_.get(), bytes.data(), bytes.size());
      check(written > 0);
      bytes.remove_prefix(written);
    }
  }

  void close() { check(archive_write_close(zip_.get()) == ARCHIVE_OK); }

 private:
  void check(bool succeeded) const {
    if (!succeeded) throw FileError("cannot write " + path_.string(), archive_errno(zip_.get()));
  }

  Path path_;
  std::unique_ptr<archive, decltype(&archive_write_free)> zip_{archive_write_new(), archive_write_free};
};

}  // namespace

void write_torch_file(const Path& path, const std::vector<NamedTensor>& tensors, const Metadata& metadata) {
  PendingFile pending(path);
  ZipWriter zip(pending.path());
  zip.add("data.pkl", pickled(tensors, metadata));
  zip.add("byteorder", "little");
  for (size_t key = 0; key < tensors.size(); ++key) zip.add(fmt::format("data/{}", key), tensors[key].bytes());
  zip.add("version", "3\n");
  zip.close();
  pending.commit();
}

}  // namespace throng
