// Throng's own parsers on arbitrary bytes, for the seeded tests and the fuzzer. They may throw only an InputError.
#pragma once

#include <fstream>

#include "data/pack/sources/landmark_rows.hpp"
#include "data/pack/sources/source.hpp"
#include "formats/archives/archive.hpp"
#include "formats/archives/record_io.hpp"
#include "formats/images/image_part.hpp"
#include "formats/tables/csv_reader.hpp"
#include "formats/tables/pair_list.hpp"
#include "formats/tables/table.hpp"
#include "formats/tensors/npy.hpp"
#include "formats/tensors/tensor_file.hpp"
#include "formats/tensors/torch_file.hpp"
#include "formats/tensors/vecs.hpp"

namespace throng::test {

inline void read_all(const TensorFile& file) {
  for (const StoredTensor& tensor : file.tensors) {
    if (tensor.type == StoredType::kOther || tensor.type == StoredType::kText) continue;
    std::vector<float> values(tensor.elements());
    file.read(tensor, {0, tensor.rows()}, values);
  }
}

/// Reads a list's names and labels, and opens none of the files that it names.
inline void read_as_list(const Path& path) {
  const std::string password;
  const pack::ListOptions options;
  const pack::LabelRule rule("auto");
  pack::UnusedLabelFiles unused;
  const pack::ReadRequest request{.takes = [](int64_t /*piece*/) { return true; },
                                  .names_only = true,
                                  .password = password,
                                  .lists = options,
                                  .labels = rule,
                                  .unused_label_files = unused,
                                  .say = [](const std::string& /*how*/) {}};
  pack::read_list({pack::SourceKind::kList, path}, request, [](pack::RawSample&& /*sample*/) {});
}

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
    const auto last_quarter = [](int width, int height) {
      return Rectangle{width / 2, height / 2, width - width / 2, height - height / 2};
    };
    decode_part(as_bytes(bytes), last_quarter, ImageSize::square(4), image);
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
  attempt([&] {
    for (CsvReader table(scratch, ','); table.next();) continue;
  });
  attempt([&] { read_pair_list(scratch); });
  attempt([&] { read_as_list(scratch); });
  attempt([&] { pack::LandmarkRows(scratch, "").for_each([](const auto&... /*row*/) {}); });
  attempt([&] { read_all(open_tensor_file(scratch, "the weights")); });
  const MappedFile file(scratch, "the embeddings");
  if (is_torch_file(bytes)) attempt([&] { read_all(read_torch_file(file, TorchContents::kTensorsArraysAndLists)); });
  if (is_npy(bytes)) attempt([&] { read_all(read_npy(file)); });
  if (is_npz(bytes)) attempt([&] { read_all(read_npz(file)); });
  attempt([&] { read_all(read_vecs(file, StoredType::kFloat32)); });
  attempt([&] {
    std::string member;
    for (ArchiveReader archive(scratch); archive.next(); member.clear()) archive.read(member, kMiB);
  });
  return taken;
}

}  // namespace throng::test
