// Finds the classes that several packed data sets share by name, and gives each one label.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "io/shard_index.hpp"

namespace throng {

/// [the sets' classes, one set after another] Each class's label. A name that an earlier set has gets that set's label,
/// and any other the next free one. It runs on one rank, and holds hashes of some of the names at a time.
std::vector<int32_t> merge_classes_by_name(std::span<const DatasetInfo* const> sets);

/// Whether two sets may well have this name by chance, because each has numbered its own classes: it has digits and no
/// letter, as "17", or is where a count starts, as "id_0000" and "s1".
bool may_be_serial_number(std::string_view name);

}  // namespace throng
