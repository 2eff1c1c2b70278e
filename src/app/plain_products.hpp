// The benchmarks' yardstick: how fast the device multiplies when it does nothing else.
#pragma once

#include <vector>

#include "comm/collectives.hpp"
#include "device/array.hpp"

namespace throng {

/// Of values between -1 and 1.
Array random_matrix(const Device& device, DType type, int64_t rows, int64_t columns);

/// Two products by the device's fastest method: a large square one, and one whose left factor is `rows` x `inner`.
class PlainProducts {
 public:
  PlainProducts(const Device& device, DType type, int64_t rows, int64_t inner, Collectives& ranks);

  void time_once();
  /// The faster product's median.
  double operations_per_s() const;

 private:
  struct Case {
    Array a, b, out;
    std::vector<double> rates;
  };
  Collectives& ranks_;
  std::vector<Case> cases_;
};

}  // namespace throng
