// `--precision tf32`, which is fp32 data with the products that device/tf32.hpp describes.
#pragma once

#include <string>
#include <vector>

#include "app/command.hpp"
#include "config/train_keys.hpp"
#include "core/log.hpp"
#include "device/device.hpp"

namespace throng {

inline std::vector<std::string> precision_names_with_tf32() {
  std::vector<std::string> names = precision_names();
  names.insert(names.begin() + 1, "tf32");
  return names;
}

/// Whether every rank's device has TF32. If one has not, it logs that `--precision asked` means fp32. Collective.
inline bool all_have_tf32(const Context& context, const std::string& asked) {
  const bool on_gpu = context.device.space == Space::kCuda;
  const bool has_it = on_gpu && takes_bf16(context.device);  // both came with Ampere
  if (context.world.all_reduce(has_it ? 1 : 0, Reduction::kMin) == 1) return true;
  log_info("--precision {} means fp32 here, since {} has no TF32.", asked, on_gpu ? "a GPU before Ampere" : "a CPU");
  return false;
}

/// The one of precision_names() that the data has under `name`.
inline std::string precision_of_data(const std::string& name) { return name == "tf32" ? "fp32" : name; }

}  // namespace throng
