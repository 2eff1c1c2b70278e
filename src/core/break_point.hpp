// Lets long collective work be broken off.
#pragma once

#include <functional>

namespace throng {

/// The work calls it now and then, equally often on all its ranks and with no exchange under way. It breaks the work
/// off by throwing on all of them.
using BreakPoint = std::function<void()>;

inline void never_break() {}

}  // namespace throng
