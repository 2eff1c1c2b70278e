#include "kernels/runtime.hpp"

#include <optional>

#include "kernels/architecture.hpp"
#include "kernels/launch.hpp"

namespace throng::kernels {
namespace {

std::optional<ExecutionSpace> instance;

void initialise(const Device& device) {
  check_architecture(device);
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

#ifdef THRONG_KERNELS_ON_GPU
struct IdleTeam {
  KOKKOS_INLINE_FUNCTION void operator()(const Lanes::Team& /*team*/) const {}
};

/// Until Kokkos holds some scratch in global memory, it asks CUDA for 0 bytes of it at every launch of teams. Nothing
/// may be allocated while a graph is captured, so this gives it some for good.
void allocate_team_scratch() {
  Kokkos::TeamPolicy<ExecutionSpace> one_thread(execution_space(), 1, 1);
  run_in_parallel("team scratch", one_thread.set_scratch_size(1, Kokkos::PerTeam(8)), IdleTeam{});
}
#endif

}  // namespace

Runtime::Runtime(const Device& device) {
  initialise(device);
#ifdef THRONG_KERNELS_ON_GPU
  instance.emplace(static_cast<cudaStream_t>(device.stream));
  allocate_team_scratch();
#else
  instance.emplace();
#endif
}

Runtime::~Runtime() {
  instance.reset();
  Kokkos::finalize();
}

const ExecutionSpace& execution_space() { return *instance; }

void keep_busy(int steps, const Buffer& sink) {
  auto* result = sink.as<int32_t>();
  for_each(
      "keep busy", 1, KOKKOS_LAMBDA(int64_t /*thread*/) {
        uint32_t state = 1;
        for (int step = 0; step < steps; ++step) state = (state ^ (state >> 15)) * 0x2C1B3C6DU;
        *result = static_cast<int32_t>(state);
      });
}

std::string describe() {
  return "Kokkos " + std::to_string(KOKKOS_VERSION / 10000) + "." + std::to_string(KOKKOS_VERSION / 100 % 100) + "." +
         std::to_string(KOKKOS_VERSION % 100) + " (" + ExecutionSpace::name() + ")";
}

}  // namespace throng::kernels
