#include "kernels/architecture.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/log.hpp"

namespace throng::kernels {
namespace {

/// The generation's name in Kokkos's options, as in Kokkos_ARCH_HOPPER90. Null for one that is not known here.
const char* generation(int architecture) {
  if (architecture == 75) return "TURING";
  if (architecture == 89) return "ADA";
  switch (architecture / 10) {
    case 6:
      return "PASCAL";
    case 7:
      return "VOLTA";
    case 8:
      return "AMPERE";
    case 9:
      return "HOPPER";
    case 10:
    case 12:
      return "BLACKWELL";
    default:
      return nullptr;
  }
}

std::string cure(int of_gpu) {
  const char* name = generation(of_gpu);
  const std::string option = name != nullptr ? fmt::format("-DKokkos_ARCH_{}{}=ON", name, of_gpu)
                                             : fmt::format("its Kokkos_ARCH option for sm_{}", of_gpu);
  return fmt::format("Build Kokkos with {} (in Spack, cuda_arch={}), and then Throng again.", option, of_gpu);
}

}  // namespace

std::optional<std::string> judge_architecture(int of_kernels, int of_gpu) {
  if (of_kernels == of_gpu) return std::nullopt;
  const std::string finding =
      fmt::format("Kokkos, and so Throng's kernels, were built for sm_{}, and this GPU is sm_{}", of_kernels, of_gpu);
  if (of_kernels > of_gpu) throw InputError("{}, which cannot run them. {}", finding, cure(of_gpu));
  // Machine code serves the later GPUs of its own generation. For the others the driver compiles the kernels' PTX.
  const bool same_generation = of_kernels / 10 == of_gpu / 10;
  return fmt::format("{}. They {}may be slower. {}", finding,
                     same_generation ? "" : "must first be compiled again by the driver, and ", cure(of_gpu));
}

void check_architecture([[maybe_unused]] const Device& device) {
#ifdef __CUDA_ARCH_LIST__  // nvcc's, as in 900
  if (device.space != Space::kCuda) return;
  int major = 0;
  int minor = 0;
  cudaError_t code = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device.index);
  if (code == cudaSuccess) code = cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device.index);
  if (code != cudaSuccess) {
    throw InputError("there is no GPU {} to run the kernels ({}). Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
                     device.index, cudaGetErrorString(code));
  }
  const std::optional<std::string> warning =
      judge_architecture(std::max({__CUDA_ARCH_LIST__}) / 10, 10 * major + minor);
  if (warning) log_warning("{}", *warning);
#endif
}

}  // namespace throng::kernels
