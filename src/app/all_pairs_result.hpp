// What `retrieve --all-pairs` and `--far` print.
#pragma once

#include <span>

#include "app/command.hpp"
#include "eval/pairs/all_pairs.hpp"

namespace throng {

/// Adds `all_pairs` to the JSON, and its lines to the text. `fars` are the chosen rates that `pairs` was scored at.
void add_all_pairs(const AllPairs& pairs, std::span<const double> fars, bool is_cosine, Result& result);

}  // namespace throng
