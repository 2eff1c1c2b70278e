#include "eval/audit/class_means.hpp"

#include <cmath>
#include <numeric>

namespace throng::audit {
namespace {

/// A sum with a smaller squared length has no direction.
constexpr double kNearlyZero = 1e-6;
/// In a class without a trusted image, those count whose agreement with the others is this share of the best one's.
constexpr double kCoreAgreement = 0.7;

double dot(const auto& a, const auto& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

/// The sum of the embeddings that count in a class.
class ClassSum {
 public:
  ClassSum(const EmbeddedSet& set, Range rows, Trust trust) : set_(set), rows_(rows), trust_(trust) {
    add_up();
    trusted = members;
    if (trusted > 0) return;
    trust_ = nullptr;
    add_up();
    whole_ = values;
    double best = 0;
    for_each([&](std::span<const float> embedding, bool /*counts*/) { best = std::max(best, agreement(embedding)); });
    if (best > 0) least_agreement_ = kCoreAgreement * best;
    add_up();
  }

  /// Calls visit(embedding, counts) for each image of the class.
  void for_each(const std::function<void(std::span<const float>, bool)>& visit) const {
    for (const Range slab : chunks(rows_, kSlabRows)) {
      const std::vector<uint8_t> flags = trust_ != nullptr ? (*trust_)[slab] : std::vector<uint8_t>(slab.size(), 1);
      set_.embeddings.for_each(slab, [&](int64_t row, std::span<const float> embedding) {
        visit(embedding, least_agreement_ ? agreement(embedding) >= *least_agreement_ : flags[row - slab.begin] != 0);
      });
    }
  }

  std::vector<float> times(double factor) const {
    std::vector<float> scaled(values.size());
    std::ranges::transform(values, scaled.begin(), [&](double value) { return static_cast<float>(value * factor); });
    return scaled;
  }

  std::vector<double> values;  ///< [dimensions]
  int64_t members = 0;
  int64_t trusted = 0;

 private:
  /// The sum of its cosines with the class's other images.
  double agreement(std::span<const float> embedding) const {
    return dot(embedding, whole_) - dot(embedding, embedding);
  }

  void add_up() {
    values.assign(set_.embeddings.dimensions(), 0);
    members = 0;
    for_each([&](std::span<const float> embedding, bool counts) {
      if (!counts) return;
      std::ranges::transform(values, embedding, values.begin(), std::plus<>());
      ++members;
    });
  }

  const EmbeddedSet& set_;
  Range rows_;
  Trust trust_;
  std::vector<double> whole_;  ///< the sum of all images, if none is trusted
  std::optional<double> least_agreement_;
};

void add_mean(const EmbeddedSet& set, Range rows, Trust trust, ClassDirections& directions) {
  const ClassSum sum(set, rows, trust);
  const double squared = dot(sum.values, sum.values);
  directions.units.push_back(sum.times(squared > kNearlyZero ? 1 / std::sqrt(squared) : 0));
  sum.for_each([&](std::span<const float> embedding, bool counts) {
    const double itself = dot(embedding, embedding);
    const double with_others = dot(embedding, sum.values) - (counts ? itself : 0);
    const double others_squared = counts ? squared - 2 * with_others - itself : squared;
    const bool has_others = sum.members > int64_t{counts} && others_squared > kNearlyZero;
    const double all_squared = std::max(others_squared + 2 * with_others + itself, kNearlyZero);
    directions.own.push_back({.apart = has_others ? with_others / std::sqrt(others_squared) : NAN,
                              .included = (with_others + itself) / std::sqrt(all_squared)});
  });
}

/// The mean cosine within a class of `members`, with one more pair of cosine 1.
double padded_within(double members, double sum_over_pairs) {
  return (sum_over_pairs + 1) / (members * (members - 1) + 1);
}

}  // namespace

ClassDirections class_directions(const EmbeddedSet& set, Trust trust, const DominantCentres* centres,
                                 const Workspace& workspace) {
  ClassDirections directions{{workspace.new_path(), set.embeddings.dimensions(), workspace.ranks},
                             workspace.new_table<OwnCosine>()};
  set.classes.for_each(set.classes.mine(), [&](int64_t label, Range rows) {
    const std::vector<float> centre = centres != nullptr ? centres->of(label, rows) : std::vector<float>();
    if (centre.empty()) return add_mean(set, rows, trust, directions);
    directions.units.push_back(centre);
    set.embeddings.for_each(rows, [&](int64_t /*row*/, std::span<const float> embedding) {
      const double cosine = dot(embedding, centre);
      directions.own.push_back({cosine, cosine});
    });
  });
  directions.units.seal();
  directions.own.seal();
  return directions;
}

ScaledMeans scaled_means(const EmbeddedSet& set, Trust trust, const Workspace& workspace) {
  ScaledMeans means{{workspace.new_path(), set.embeddings.dimensions(), workspace.ranks},
                    workspace.new_table<int64_t>()};
  double within = 0;
  int64_t measured = 0;
  set.classes.for_each(set.classes.mine(), [&](int64_t /*label*/, Range rows) {
    const ClassSum sum(set, rows, trust);
    const auto members = static_cast<double>(sum.members);
    const double squared = dot(sum.values, sum.values);
    // The second term keeps a class whose images have nothing in common from being like every other.
    const double divisor = std::max(members * members * padded_within(members, squared - members), squared / 2);
    means.vectors.push_back(sum.times(squared > kNearlyZero ? 1 / std::sqrt(divisor) : 0));
    means.members.push_back(sum.trusted);
    if (sum.members < 2) return;
    within += (squared - members) / (members * (members - 1));
    ++measured;
  });
  means.vectors.seal();
  means.members.seal();
  within = workspace.ranks.all_reduce(within, Reduction::kSum);
  measured = workspace.ranks.all_reduce(measured, Reduction::kSum);
  if (measured > 0) means.within = std::max(within / static_cast<double>(measured), 0.0);
  return means;
}

double self_likeness(const ScaledMeans& means, double within, const Workspace& workspace) {
  double sum = 0;
  means.members.for_each(means.members.mine(), [&](int64_t /*label*/, int64_t count) {
    const auto members = static_cast<double>(count);
    sum += std::sqrt(within / padded_within(members, members * (members - 1) * within));
  });
  return workspace.ranks.all_reduce(sum, Reduction::kSum) / static_cast<double>(means.members.size());
}

}  // namespace throng::audit
