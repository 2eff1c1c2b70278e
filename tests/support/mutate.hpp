// Seeded damage, for the tests of binary readers.
#pragma once

#include <string>

#include "core/random.hpp"

namespace throng::test {

/// `bytes` with one to three faults: a changed byte, a run of 0xFF, a piece cut out or repeated, or a lost end.
inline std::string mutated(std::string bytes, int64_t trial) {
  const Random random(1, "mutation", trial);
  for (int64_t fault = 0; fault <= random.below(-1, 3) && !bytes.empty(); ++fault) {
    const Random draw = random.fork(fault);
    const size_t at = draw.below(0, std::ssize(bytes));
    const std::string piece = bytes.substr(at, 1 + draw.below(1, 8));
    const int64_t kind = draw.below(2, 12);
    if (kind == 0) {
      bytes.resize(at);
    } else if (kind == 1) {
      bytes.erase(at, piece.size());
    } else if (kind == 2) {
      bytes.insert(at, piece);
    } else if (kind == 3) {
      bytes.replace(at, piece.size(), piece.size(), '\xff');
    } else {
      bytes[at] = static_cast<char>(draw.bits(3));
    }
  }
  return bytes;
}

}  // namespace throng::test
