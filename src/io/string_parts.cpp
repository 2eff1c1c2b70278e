#include "io/string_parts.hpp"

#include <xxhash.h>

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "core/error.hpp"

namespace throng {
namespace {

constexpr int64_t kStringsInSlab = 16384;

/// Where each of the part's strings ends in the whole list, in which `bytes_before` precede the part.
std::vector<int64_t> ends_of(const StringTable& part, int64_t bytes_before) {
  std::vector<int64_t> ends(part.offsets.begin() + 1, part.offsets.end());
  for (int64_t& end : ends) end += bytes_before;
  return ends;
}

/// [strings + 1] Where each of `strings` begins among the list's `total_bytes`, and where the last one ends.
std::vector<int64_t> read_slab_offsets(const h5::Dataset& stored, Range strings, int64_t total_bytes) {
  if (stored.shape().size() != 1 || strings.end >= stored.rows()) throw Error("some of its names are missing");
  std::vector<int64_t> offsets(strings.size() + 1);
  stored.read({strings.begin, strings.end + 1}, host_buffer(offsets));
  if (offsets.front() < 0 || offsets.back() > total_bytes || !std::ranges::is_sorted(offsets)) {
    throw Error("its names fail their checksum");
  }
  return offsets;
}

}  // namespace

int64_t write_string_parts(const h5::File& file, const std::string& name, const StringParts& strings) {
  // The first pass finds the sizes, and the hash of the offsets, which seeds the checksum of the bytes.
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  std::vector<int64_t> zero{0};
  XXH3_64bits_reset(hash.get());
  XXH3_64bits_update(hash.get(), zero.data(), sizeof(int64_t));
  int64_t total_strings = 0;
  int64_t total_bytes = 0;
  for (int64_t index = 0; index < strings.count; ++index) {
    const StringTable part = strings.part(index);
    XXH3_64bits_update(hash.get(), ends_of(part, total_bytes).data(), part.size() * sizeof(int64_t));
    total_strings += part.size();
    total_bytes += std::ssize(part.bytes);
  }

  XXH3_64bits_reset_withSeed(hash.get(), XXH3_64bits_digest(hash.get()));
  const h5::Dataset stored_bytes = file.create_dataset(name + "_bytes", DType::kUInt8, {total_bytes});
  const h5::Dataset stored_offsets = file.create_dataset(name + "_offsets", DType::kInt64, {total_strings + 1});
  Range bytes;
  Range offsets{0, 1};
  stored_offsets.write(offsets, host_buffer(zero));
  for (int64_t index = 0; index < strings.count; ++index) {
    const StringTable part = strings.part(index);
    bytes = {bytes.end, bytes.end + std::ssize(part.bytes)};
    offsets = {offsets.end, offsets.end + part.size()};
    std::vector<int64_t> ends = ends_of(part, bytes.begin);
    if (!bytes.empty()) stored_bytes.write(bytes, host_buffer(std::span(part.bytes)));
    if (!offsets.empty()) stored_offsets.write(offsets, host_buffer(ends));
    XXH3_64bits_update(hash.get(), part.bytes.data(), part.bytes.size());
  }
  file.set_attribute(name + "_checksum", static_cast<int64_t>(XXH3_64bits_digest(hash.get())));
  return total_strings;
}

void visit_strings(const h5::File& file, const std::string& name, Range wanted, const VisitString& visit) {
  const h5::Dataset stored_bytes = file.dataset(name + "_bytes");
  const h5::Dataset stored_offsets = file.dataset(name + "_offsets");
  // A damaged shape must not decide how much is allocated.
  const auto total_bytes = std::min(stored_bytes.rows(), static_cast<int64_t>(std::filesystem::file_size(file.path())));
  const Chunks slabs(wanted.size(), kStringsInSlab);
  std::string bytes;
  for (int64_t slab = 0; slab < slabs.count(); ++slab) {
    const Range strings = slabs[slab].shifted(wanted.begin);
    const std::vector<int64_t> offsets = read_slab_offsets(stored_offsets, strings, total_bytes);
    bytes.resize(offsets.back() - offsets.front());
    if (!bytes.empty()) stored_bytes.read({offsets.front(), offsets.back()}, host_buffer(std::span(bytes)));
    for (int64_t i = 0; i < strings.size(); ++i) {
      visit(strings.begin + i, std::string_view(bytes).substr(offsets[i] - offsets[0], offsets[i + 1] - offsets[i]));
    }
  }
}

void check_strings(const h5::File& file, const std::string& name) {
  const Range all{0, file.dataset(name + "_offsets").rows() - 1};
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  int64_t offset = 0;
  XXH3_64bits_reset(hash.get());
  XXH3_64bits_update(hash.get(), &offset, sizeof offset);
  visit_strings(file, name, all, [&](int64_t /*index*/, std::string_view text) {
    offset += std::ssize(text);
    XXH3_64bits_update(hash.get(), &offset, sizeof offset);
  });
  XXH3_64bits_reset_withSeed(hash.get(), XXH3_64bits_digest(hash.get()));
  visit_strings(file, name, all, [&](int64_t /*index*/, std::string_view text) {
    XXH3_64bits_update(hash.get(), text.data(), text.size());
  });
  if (static_cast<int64_t>(XXH3_64bits_digest(hash.get())) != file.integer_attribute(name + "_checksum")) {
    throw Error("its names fail their checksum");
  }
}

}  // namespace throng
