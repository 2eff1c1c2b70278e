#include "kernels/runtime.hpp"

#include <optional>

#include "kernels/launch.hpp"

namespace throng::kernels {
namespace {

std::optional<ExecutionSpace> instance;

void initialise(const Device& device) {
#if KOKKOS_VERSION >= 30700
  Kokkos::InitializationSettings settings;
  settings.set_num_threads(device.threads).set_disable_warnings(true);
#ifdef THRONG_KERNELS_ON_GPU
  settings.set_device_id(device.index);
#endif
#else
  Kokkos::InitArguments settings(device.threads, -1, device.index, /*disable warnings=*/true);
#endif
  Kokkos::initialize(settings);
}

}  // namespace

Runtime::Runtime(const Device& device) {
  initialise(device);
#ifdef THRONG_KERNELS_ON_GPU
  instance.emplace(static_cast<cudaStream_t>(device.stream));
#else
  instance.emplace();
#endif
}

Runtime::~Runtime() {
  instance.reset();
  Kokkos::finalize();
}

const ExecutionSpace& execution_space() { return *instance; }

std::string describe() {
  return "Kokkos " + std::to_string(KOKKOS_VERSION / 10000) + "." + std::to_string(KOKKOS_VERSION / 100 % 100) + "." +
         std::to_string(KOKKOS_VERSION % 100) + " (" + ExecutionSpace::name() + ")";
}

}  // namespace throng::kernels
