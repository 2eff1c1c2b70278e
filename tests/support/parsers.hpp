// Throng's own parsers on arbitrary bytes, for the seeded tests and the fuzzer. They may throw only an InputError.
#pragma once

#include <fstream>

#include "formats/archives/archive.hpp"
#include "formats/archives/record_io.hpp"
#include "formats/tables/pair_list.hpp"
#include "formats/tables/table.hpp"
#include "formats/tensors/tensor_file.hpp"

namespace throng::test {

/// How many of the parsers took `bytes`, which are written to `scratch`.
inline int parse_as_everything(std::string_view bytes, const Path& scratch) {
  std::ofstream(scratch, std::ios::binary) << bytes;
  int taken = 0;
  const auto attempt = [&](const auto& parse) {
    try {
      parse();
      ++taken;
    } catch (const InputError&) {
      return;
    }
  };
  attempt([&] {
    Image image;
    decode_image(as_bytes(bytes), image, 1 << 20);
  });
  attempt([&] {
    const PlainFile file(scratch);
    RecordIoReader reader(file, {0, file.size()});
    while (const std::optional<ImageRecord> record = reader.next()) {
      if (!record->problem.empty()) throw InputError("{}", record->problem);
    }
  });
  attempt([&] {
    for (TableReader table(scratch, "the table"); table.next();) table.joined(0, table.fields().size());
  });
  attempt([&] { read_pair_list(scratch); });
  attempt([&] {
    const TensorFile file = open_tensor_file(scratch, "the weights");
    for (const StoredTensor& tensor : file.tensors) {
      if (tensor.type == StoredType::kOther) continue;
      std::vector<float> values(tensor.elements());
      file.read(tensor, {0, tensor.rows()}, values);
    }
  });
  attempt([&] {
    std::string member;
    for (ArchiveReader archive(scratch); archive.next(); member.clear()) archive.read(member, kMiB);
  });
  return taken;
}

}  // namespace throng::test
