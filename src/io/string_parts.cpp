#include "io/string_parts.hpp"

#include <xxhash.h>

#include <memory>
#include <span>
#include <vector>

namespace throng {
namespace {

/// Where each of the part's strings ends in the whole list, in which `bytes_before` precede the part.
std::vector<int64_t> ends_of(const StringTable& part, int64_t bytes_before) {
  std::vector<int64_t> ends(part.offsets.begin() + 1, part.offsets.end());
  for (int64_t& end : ends) end += bytes_before;
  return ends;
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

}  // namespace throng
