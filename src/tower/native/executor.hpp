// The Tower that runs a native network: it follows the network's program, one operator after another.
#pragma once

#include <memory>

#include "tower/native/native_spec.hpp"
#include "tower/native/program.hpp"

namespace throng {

struct ExecutorOptions {
  int64_t images_evaluated_together = 1;
  int64_t batch = 0;                  ///< the images of the global batch; 0 for a tower that only evaluates
  int64_t seed = 0;                   ///< of dropout and masking
  Collectives* norm_ranks = nullptr;  ///< BatchNorm trains over the images of all these ranks; null for one rank's
};

std::unique_ptr<Tower> make_executor(const NativeSpec& spec, const Method& method, const Device& device,
                                     const ExecutorOptions& options);

}  // namespace throng
