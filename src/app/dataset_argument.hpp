// The --data of `embed` and `classify`, which is one packed data set or else sources that are read as they are.
#pragma once

#include <optional>

#include "app/command.hpp"
#include "data/pack/pack.hpp"
#include "io/shard_index.hpp"

namespace throng {

/// Nothing unless the only source is packed. Then it refuses the options that would label it anew. Collective.
std::optional<DatasetInfo> open_if_packed(const pack::Options& options, const Context& context);

}  // namespace throng
