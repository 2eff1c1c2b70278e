// Random numbers without a generator: each is a function of (seed, purpose, step or epoch, global index), so a run
// draws the same ones on any number of ranks, and a checkpoint has no state to save.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "core/portable.hpp"

namespace throng {

/// The first output of SplitMix64 from `state`.
THRONG_PORTABLE constexpr uint64_t split_mix(uint64_t state) {
  state += 0x9E3779B97F4A7C15ULL;
  state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL;
  state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL;
  return state ^ (state >> 31);
}

/// An endless table of random numbers.
class Random {
 public:
  Random() = default;
  /// `purpose` keeps the uses of one seed apart. Renaming one changes every run that draws from it.
  Random(uint64_t seed, std::string_view purpose, int64_t step = 0)
      : Random(for_purpose(seed, purpose).at_step(step)) {}

  /// The constructor in two halves, for a kernel that reads the step by itself.
  static Random for_purpose(uint64_t seed, std::string_view purpose) {
    Random all_steps;
    all_steps.key_ = split_mix(seed);
    for (const char letter : purpose) all_steps.key_ = split_mix(all_steps.key_ ^ static_cast<unsigned char>(letter));
    return all_steps;
  }
  THRONG_PORTABLE Random at_step(int64_t step) const {
    Random one_step;
    one_step.key_ = bits(step);
    return one_step;
  }

  /// An independent table, for something that needs several numbers: a sample, a row, a layer.
  THRONG_PORTABLE Random fork(int64_t index) const {
    Random child;
    child.key_ = split_mix(bits(index));
    return child;
  }

  THRONG_PORTABLE uint64_t bits(int64_t index) const {
    return split_mix(key_ + static_cast<uint64_t>(index) * 0x9E3779B97F4A7C15ULL);
  }
  /// In [0, bound).
  THRONG_PORTABLE int64_t below(int64_t index, int64_t bound) const {
    return static_cast<int64_t>(bits(index) % static_cast<uint64_t>(bound));
  }
  /// In [0, 1).
  THRONG_PORTABLE float uniform(int64_t index) const { return static_cast<float>(bits(index) >> 40) * 0x1p-24F; }
  THRONG_PORTABLE float uniform(int64_t index, float low, float high) const {
    return low + (high - low) * uniform(index);
  }
  /// Mean 0, standard deviation 1.
  THRONG_PORTABLE float normal(int64_t index) const {
    const uint64_t word = bits(index);
    const float radius = sqrtf(-2.0F * logf(static_cast<float>((word >> 40) + 1) * 0x1p-24F));
    return radius * cosf(static_cast<float>(word & 0xFFFFFFU) * (6.28318530718F * 0x1p-24F));
  }

 private:
  uint64_t key_ = 0;
};

/// A keyed shuffle of [0, size) that needs no table: a Feistel network, repeated until it lands inside the range.
class Permutation {
 public:
  Permutation(int64_t size, Random random) : size_(static_cast<uint64_t>(size)), random_(random) {
    while ((uint64_t{1} << (2 * half_bits_)) < size_) ++half_bits_;
  }

  int64_t operator()(int64_t index) const {
    const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
    auto value = static_cast<uint64_t>(index);
    do {
      for (uint64_t round = 0; round < kRounds; ++round) {
        const uint64_t right = value & mask;
        const uint64_t noise = random_.bits(static_cast<int64_t>(right * kRounds + round));
        value = (right << half_bits_) | (((value >> half_bits_) ^ noise) & mask);
      }
    } while (value >= size_);
    return static_cast<int64_t>(value);
  }

 private:
  static constexpr uint64_t kRounds = 6;
  uint64_t size_;
  Random random_;
  int half_bits_ = 2;
};

}  // namespace throng
