#include "plan/sample_mix.hpp"

#include <bit>

#include "core/error.hpp"

namespace throng {

/// One half of some sets. Of their first n samples it gets (n x weight + rounding) / total, rounded down.
struct SampleMix::Half {
  Range sets;
  __int128 weight;
  __int128 total;
  __int128 rounding;

  int64_t count_before(int64_t sample) const { return static_cast<int64_t>((sample * weight + rounding) / total); }
  /// The last sample before which the half has had no more than `number`, which is thus its sample of that number.
  int64_t sample_of(int64_t number) const {
    return static_cast<int64_t>(((number + 1) * total - rounding - 1) / weight);
  }
};

SampleMix::SampleMix(std::span<const int64_t> weights) {
  for (const int64_t weight : weights) {
    require(weight > 0, "a set that is drawn must have a weight");
    weights_before_.push_back(weights_before_.back() + weight);
  }
}

int64_t SampleMix::slack() const { return static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(sets() - 1))); }

// The two roundings add up to total - 1, which makes the two counts add up to n.
SampleMix::Half SampleMix::half_with(int64_t set, Range among) const {
  const int64_t middle = among.begin + among.size() / 2;
  const Range half = set < middle ? Range{among.begin, middle} : Range{middle, among.end};
  const int64_t total = weights_before_[among.end] - weights_before_[among.begin];
  return {half, weights_before_[half.end] - weights_before_[half.begin], total,
          set < middle ? total / 2 : total - 1 - total / 2};
}

SampleMix::Draw SampleMix::draw(int64_t sample) const {
  Range among{0, sets()};
  while (among.size() > 1) {
    const Half first = half_with(among.begin, among);
    const bool is_in_first = first.count_before(sample + 1) > first.count_before(sample);
    const Half half = is_in_first ? first : half_with(among.end - 1, among);
    sample = half.count_before(sample);
    among = half.sets;
  }
  return {among.begin, sample};
}

int64_t SampleMix::count_before(int64_t set, int64_t sample) const {
  for (Range among{0, sets()}; among.size() > 1;) {
    const Half half = half_with(set, among);
    sample = half.count_before(sample);
    among = half.sets;
  }
  return sample;
}

int64_t SampleMix::sample_among(Range among, Draw draw) const {
  if (among.size() == 1) return draw.number;
  const Half half = half_with(draw.set, among);
  return half.sample_of(sample_among(half.sets, draw));
}

}  // namespace throng
