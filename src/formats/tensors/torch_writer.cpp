#include "formats/archives/zip_writer.hpp"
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

}  // namespace

void write_torch_file(const Path& path, const std::vector<NamedTensor>& tensors, const Metadata& metadata) {
  PendingFile pending(path);
  ZipWriter zip(pending.path());
  zip.add("archive/data.pkl", pickled(tensors, metadata));
  zip.add("archive/byteorder", "little");
  for (size_t key = 0; key < tensors.size(); ++key) zip.add(fmt::format("archive/data/{}", key), tensors[key].bytes());
  zip.add("archive/version", "3\n");
  zip.close();
  pending.commit();
}

}  // namespace throng
