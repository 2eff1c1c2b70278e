// What a native network costs in training, worked out without allocating it.
#pragma once

#include "tower/native/program.hpp"
#include "tower/tower.hpp"

namespace throng {

TowerCost network_cost(const Network& network, const Method& method, int64_t micro_batch);

}  // namespace throng
