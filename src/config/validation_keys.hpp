// The deck's [validation].
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace throng {

struct ValidationSettings {};

}  // namespace throng
