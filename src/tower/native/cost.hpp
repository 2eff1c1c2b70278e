// What a native network costs, worked out without allocating it.
#pragma once

#include "tower/native/program.hpp"
#include "tower/tower.hpp"

namespace throng {

TowerCost network_cost(const Network& network, const Method& method, int64_t micro_batch);
/// Of a forward pass in evaluation mode.
TowerCost network_evaluation_cost(Network network, const Method& method, int64_t images);

}  // namespace throng
