#include "weights/logits.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/log.hpp"

namespace throng {

bool is_imagenet_class_count(int64_t outputs) {
  constexpr std::array<int64_t, 7> kCounts{1000, 1001, 10450, 11221, 11821, 21841, 21843};
  return std::ranges::count(kCounts, outputs) > 0;
}

bool is_likely_class_count(int64_t outputs) {
  return outputs % 32 != 0 && !std::has_single_bit(static_cast<uint64_t>(outputs));
}

void report_last_linear(const Path& path, const std::string& module, int64_t outputs, bool is_likely,
                        const ModelOptions& options) {
  if (options.pooling_setting.empty()) return;
  const std::string layer = module.empty() ? "a linear layer" : module;
  if (!is_likely) {
    return log_info("Its embedding is the output of {}. If that is a classifier, use {}.", layer,
                    options.pooling_setting);
  }
  log_warning(
      "{} ends in {}, whose {} outputs look like {} classifier's logits, and those make a poor embedding. For the "
      "pooled "
      "features before it, use {}.",
      path.string(), layer, outputs, is_imagenet_class_count(outputs) ? "an ImageNet" : "a", options.pooling_setting);
}

}  // namespace throng
