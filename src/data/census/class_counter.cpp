#include "data/census/class_counter.hpp"

#include <algorithm>
#include <array>

#include "comm/gather.hpp"
#include "data/census/route.hpp"

namespace throng::census {
namespace {

constexpr size_t kClassesNamed = 5;

/// Keeps the smallest classes that it is offered, or with a `sign` of -1 the largest.
struct Extremes {
  int sign = 1;
  std::vector<ClassSize> kept;

  void offer(ClassSize one) {
    const auto order = [this](const ClassSize& size) { return std::pair(sign * size.images, size.label); };
    kept.insert(std::ranges::upper_bound(kept, order(one), {}, order), one);
    if (kept.size() > kClassesNamed) kept.pop_back();
  }

  std::vector<ClassSize> over(const Communicator& ranks) const {
    Extremes all{sign, {}};
    for (const ClassSize& one : gather_on_root(ranks, kept)) all.offer(one);
    return all.kept;
  }
};

}  // namespace

ClassCounter::ClassCounter(int64_t classes, const Communicator& ranks)
    : ranks_(ranks), owners_(classes, ranks.size()), outgoing_(ranks.size()), images_(owners_[ranks.rank()].size()) {}

void ClassCounter::add(int64_t label) {
  // Runs are joined, so that a class with most of the images does not flood its rank.
  std::vector<ClassSize>& counts = outgoing_[owners_.owner(label)];
  if (counts.empty() || counts.back().label != label) counts.push_back({label, 0});
  ++counts.back().images;
}

void ClassCounter::exchange() {
  const int64_t first = owners_[ranks_.rank()].begin;
  for (const auto& [label, images] : route(ranks_, outgoing_)) images_[label - first] += images;
}

ClassSizes ClassCounter::finish() const {
  std::map<int64_t, int64_t> classes_by_size;
  Extremes smallest{1, {}};
  Extremes largest{-1, {}};
  for (int64_t label = owners_[ranks_.rank()].begin; const int64_t images : images_) {
    ++classes_by_size[images];
    smallest.offer({label, images});
    largest.offer({label++, images});
  }
  std::vector<std::array<int64_t, 2>> mine;
  mine.reserve(classes_by_size.size());
  for (const auto& [size, classes] : classes_by_size) mine.push_back({size, classes});

  ClassSizes sizes{.smallest = smallest.over(ranks_), .largest = largest.over(ranks_)};
  for (const auto& [size, classes] : gather_on_root(ranks_, mine)) sizes.classes_by_size[size] += classes;
  return sizes;
}

}  // namespace throng::census
