// What every Collectives back end must do. The tests and `throng selftest` run this one suite.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "comm/collectives.hpp"
#include "diagnostics/finding.hpp"

namespace throng {

struct BackEnd {
  Device device;
  std::function<std::unique_ptr<Collectives>(const Communicator&)> make;
};

/// Collective. Returns what this rank saw in each check. Every sum in them is exact, on any number of ranks.
std::vector<Finding> check_collectives(const Communicator& ranks, const BackEnd& back_end);

}  // namespace throng
