// What an export assumed of its input's free sizes. Where the model has an `if` on a size, the graph holds one branch,
// and a guard says for which sizes.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace throng::pt2 {

/// `guard` is Python, as in "(L['x'].size()[3] % 4) == 0". It is worked out here, and nothing is executed. Nothing if
/// it has more than arithmetic, comparisons and logic on the sizes.
std::optional<bool> guard_holds(std::string_view guard, const std::array<int64_t, 4>& sizes);

}  // namespace throng::pt2
