#include "tower/common_rules.hpp"

#include <utility>

#include "core/units.hpp"
#include "device/product.hpp"

namespace throng {

bool widens_products(const BackboneSettings& settings, Precision precision, Space space) {
  if (precision == Precision::kFloat32) return false;
  if (settings.products != Products::kAuto) return settings.products == Products::kWidened;
  // Without instructions for a 16-bit type, LibTorch emulates them at a fraction of fp32's speed.
  return space == Space::kHost && !(precision == Precision::kBFloat16 && has_fast_bf16(space));
}

// A CPU gains nothing from activations that outgrow its caches, while a GPU needs many to be busy.
int64_t elements_evaluated_together(Space space) { return (space == Space::kCuda ? 256 : 8) * kMiB; }

std::array<float, 3> input_scaling(std::array<float, 3> usual, const std::vector<double>& stated, bool bgr) {
  for (size_t colour = 0; colour < usual.size() && !stated.empty(); ++colour) {
    usual[colour] = static_cast<float>(stated[colour % stated.size()]);
  }
  if (bgr) std::swap(usual[0], usual[2]);
  return usual;
}

}  // namespace throng
