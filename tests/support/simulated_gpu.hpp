// For tests of what only the simulated GPU can show. They are in files named simulated*, which a CUDA build leaves out.
#pragma once

#include "device/device.hpp"
#include "simulator/simulator.hpp"

namespace throng::test {

/// While one exists, all kernels go to the simulated GPU.
struct SimulatedGpu {
  simulator::Scope scope;
  Device device = open_simulated_device();
};

}  // namespace throng::test
