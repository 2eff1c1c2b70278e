// backbone.freeze_norm_stats for an exported model: PyTorch's `norm.eval()` in a model that is otherwise in train().
#pragma once

#include <set>
#include <string>

#include "tower/exported/program.hpp"

namespace throng::exported {

/// Makes every BatchNorm, and every InstanceNorm that has running statistics, normalise by those and leave them alone.
/// Returns their names in the state dict. Throws an InputError that names what it cannot freeze: a BatchNorm without
/// running statistics, or another buffer that follows the images. One that follows the weights alone, as a spectral
/// norm's does, goes on changing.
std::set<std::string> freeze_norms(Program& program);

}  // namespace throng::exported
