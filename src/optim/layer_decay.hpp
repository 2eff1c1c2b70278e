// optimizer.layer_decay: a learning rate that falls from a tower's output to its input. A layer is what timm takes for
// one: the stem, each residual or transformer block, and any weight matrices after the last block. Each side
// of a two-tower model counts from its own output.
#pragma once

#include <string>
#include <vector>

#include "optim/entry.hpp"

namespace throng {

/// [entries]: what each one's learning rate is multiplied by. The last layer has 1. Locking changes none of them.
std::vector<double> rate_factors(const std::vector<Entry>& entries, double layer_decay);

/// The layers that were found, with their factors, as one line for the log.
std::string describe_layer_decay(const std::vector<Entry>& entries, double layer_decay);

}  // namespace throng
