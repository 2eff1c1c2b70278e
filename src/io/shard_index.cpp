#include "io/shard_index.hpp"

#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <utility>

#include "core/error.hpp"
#include "io/shard_file.hpp"
#include "io/string_parts.hpp"

namespace throng {
namespace {

constexpr const char* kFormat = "throng-dataset";
/// An index may lack this list.
constexpr const char* kFileBytes = "shard_file_bytes";
/// Only the index of a set with captions has this attribute.
constexpr const char* kCaptions = "captions";

std::string fingerprint_of(const DatasetInfo& info) {
  uint64_t hash = 0;
  std::vector<int64_t> counts{info.images, info.classes};
  if (info.has_captions) counts.push_back(1);
  for (const std::vector<int64_t>* list : {&std::as_const(counts), &info.blocks.first_block, &info.blocks.first_image,
                                           &info.blocks.first_byte, &info.shard_digests}) {
    hash = XXH3_64bits_withSeed(list->data(), list->size() * sizeof(int64_t), hash);
  }
  return fmt::format("{:016x}", hash);
}

bool rises_from_zero(const std::vector<int64_t>& list) {
  return list.size() > 1 && list[0] == 0 && std::ranges::adjacent_find(list, std::greater_equal<>()) == list.end();
}

bool is_consistent(const DatasetInfo& info) {
  const BlockTable& table = info.blocks;
  return rises_from_zero(table.first_block) && rises_from_zero(table.first_image) &&
         rises_from_zero(table.first_byte) && std::ssize(table.first_image) == table.blocks() + 1 &&
         table.first_byte.size() == table.first_image.size() && table.first_image.back() == info.images &&
         std::ssize(info.shard_numbers) == table.shards() && std::ssize(info.shard_digests) == table.shards() &&
         (info.shard_file_bytes.empty() || std::ssize(info.shard_file_bytes) == table.shards()) &&
         info.fingerprint == fingerprint_of(info);
}

/// Opens the index for `read`, and turns whatever HDF5 complains of into advice.
template <class Read>
auto with_index(const Path& folder, Read read) {
  const Path path = folder / kIndexName;
  try {
    const h5::File file = h5::File::open(path);
    if (file.text_attribute("format") != kFormat) throw Error("it is another program's file");
    if (const int64_t version = file.integer_attribute("version"); version > kDatasetVersion) {
      throw InputError("{} has format version {}, and this Throng reads up to {}. Use a newer Throng.", path.string(),
                       version, kDatasetVersion);
    }
    return read(file);
  } catch (const InputError&) {
    throw;
  } catch (const FileError& error) {
    if (error.cause() != EACCES) throw;
    throw InputError("{}", message_of(error));
  } catch (const Error& error) {
    throw InputError("{} is damaged: {}. Copy or pack the data again.", path.string(), error.what());
  }
}

}  // namespace

Path shard_path(const Path& folder, int64_t number) { return folder / fmt::format("shard-{:05}.h5", number); }

Path DatasetInfo::shard_path(int64_t shard) const { return throng::shard_path(folder, shard_numbers[shard]); }

void write_index(const Path& folder, DatasetInfo& info, const StringParts& class_names) {
  info.fingerprint = fingerprint_of(info);
  require(is_consistent(info), "an index must describe its data set");
  info.shard_file_bytes.clear();
  for (const int64_t number : info.shard_numbers) {
    info.shard_file_bytes.push_back(static_cast<int64_t>(std::filesystem::file_size(shard_path(folder, number))));
  }
  h5::File file = h5::File::create(folder / kIndexName);
  file.set_attribute("format", kFormat);
  file.set_attribute("version", dataset_version(info.has_captions));
  if (info.has_captions) file.set_attribute(kCaptions, int64_t{1});
  file.set_attribute("images", info.images);
  file.set_attribute("classes", info.classes);
  file.set_attribute("most_pixels", info.most_pixels);
  file.set_attribute("fingerprint", info.fingerprint);
  write_list(file, "shard_numbers", host_buffer(info.shard_numbers));
  write_list(file, "shard_digests", host_buffer(info.shard_digests));
  write_list(file, kFileBytes, host_buffer(info.shard_file_bytes));
  write_list(file, "shard_first_block", host_buffer(info.blocks.first_block));
  write_list(file, "block_first_image", host_buffer(info.blocks.first_image));
  write_list(file, "block_first_byte", host_buffer(info.blocks.first_byte));
  require(write_string_parts(file, "class_name", class_names) == info.classes, "every class must have a name");
  file.close();
  sync_to_disk(file.path());
}

DatasetInfo read_index(const Path& folder) {
  return with_index(folder, [&](const h5::File& file) {
    DatasetInfo info{.folder = folder,
                     .images = file.integer_attribute("images"),
                     .classes = file.integer_attribute("classes"),
                     .fingerprint = file.text_attribute("fingerprint"),
                     .most_pixels = file.integer_attribute("most_pixels"),
                     .has_captions = file.has_attribute(kCaptions),
                     .blocks = {read_list(file, "shard_first_block"), read_list(file, "block_first_image"),
                                read_list(file, "block_first_byte")},
                     .shard_numbers = read_list(file, "shard_numbers"),
                     .shard_digests = read_list(file, "shard_digests")};
    if (file.has_dataset(kFileBytes)) info.shard_file_bytes = read_list(file, kFileBytes);
    if (!is_consistent(info)) throw Error("its tables fail their checksum");
    return info;
  });
}

StringTable read_class_names(const Path& folder) {
  return with_index(folder, [](const h5::File& file) { return read_strings(file, "class_name"); });
}

void visit_class_names(const Path& folder, Range labels, const VisitString& visit) {
  with_index(folder, [&](const h5::File& file) { visit_strings(file, "class_name", labels, visit); });
}

void check_class_names(const Path& folder) {
  with_index(folder, [](const h5::File& file) { check_strings(file, "class_name"); });
}

}  // namespace throng
