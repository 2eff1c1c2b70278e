// Chooses the classes and images that a pack keeps, and those that it holds out.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/pack/class_names.hpp"
#include "data/pack/manifest.hpp"
#include "data/pack/pack.hpp"

namespace throng::pack {

struct ChosenClasses {
  std::vector<ClassNames> names;  ///< [outputs]
  Spread spread;
  int64_t empty_classes = 0;  ///< those that had no image left when the choice began
  Removed too_rare;           ///< by --min-images
  Removed cut;                ///< by --keep-classes, --max-classes and --max-images
};

/// Collective. Gives each image its output and its label there, or drops it. If there are `listed` labels, which
/// ascend, no other class is kept.
ChosenClasses choose_classes(const ClassNames& names, const ClassOptions& options,
                             const std::optional<std::vector<int32_t>>& listed, Assignments& assignments,
                             const Communicator& ranks);

}  // namespace throng::pack
