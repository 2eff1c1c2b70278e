// What one check found on one rank.
#pragma once

#include <string>

namespace throng {

struct Finding {
  std::string check;
  std::string fault;  ///< empty if it passed
};

}  // namespace throng
