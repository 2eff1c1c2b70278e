// Writing and reading a list of strings that is too long to hold at once, such as the names of millions of classes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "io/hdf5.hpp"
#include "io/shard_index.hpp"

namespace throng {

/// The list is its parts end to end. A part may be asked for more than once.
struct StringParts {
  int64_t count = 0;
  std::function<StringTable(int64_t index)> part;
};

/// Writes the arrays NAME_bytes and NAME_offsets and the attribute NAME_checksum. Returns the number of strings.
int64_t write_string_parts(const h5::File& file, const std::string& name, const StringParts& strings);

/// These two read such a list a slab at a time, and throw an Error if it is damaged. Only the second tests its
/// checksum.
void visit_strings(const h5::File& file, const std::string& name, Range wanted, const VisitString& visit);
void check_strings(const h5::File& file, const std::string& name);

/// Writes a data set's index. Fills in `info`'s fingerprint, and the sizes of the shards, which must be in `folder`.
void write_index(const Path& folder, DatasetInfo& info, const StringParts& class_names);

}  // namespace throng
