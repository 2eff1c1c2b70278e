// Which of several data sets each sample of a run comes from. It depends on the weights alone, and has no state.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/partition.hpp"

namespace throng {

/// The sets take turns as evenly as their weights allow: the list is halved again and again, and two halves alternate
/// as the steps of a straight line on a grid do. So any run of samples, be it a micro-batch or an epoch, holds each
/// set's share to within slack() samples. Samples are numbered through the whole run, and each set's own likewise.
class SampleMix {
 public:
  struct Draw {
    int64_t set;
    int64_t number;  ///< among that set's samples
  };

  /// All `weights` are positive.
  explicit SampleMix(std::span<const int64_t> weights);

  int64_t sets() const { return std::ssize(weights_before_) - 1; }
  /// 0 for one set, 1 for two, 2 for up to four, and so on.
  int64_t slack() const;

  Draw draw(int64_t sample) const;
  /// The inverse of draw().
  int64_t sample_of(Draw draw) const { return sample_among({0, sets()}, draw); }
  /// The numbers that `set` gives to those of `samples` that are its own.
  Range numbers_in(int64_t set, Range samples) const {
    return {count_before(set, samples.begin), count_before(set, samples.end)};
  }

 private:
  struct Half;

  Half half_with(int64_t set, Range among) const;
  int64_t count_before(int64_t set, int64_t sample) const;
  int64_t sample_among(Range among, Draw draw) const;

  std::vector<int64_t> weights_before_{0};  ///< [sets + 1] the sum of the weights of the sets before each
};

}  // namespace throng
