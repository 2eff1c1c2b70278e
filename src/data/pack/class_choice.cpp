#include "data/pack/class_choice.hpp"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <queue>
#include <unordered_map>
#include <utility>

#include "comm/gather.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/random.hpp"
#include "data/pack/messages.hpp"

namespace throng::pack {
namespace {

/// Collective. The least value that `count` of all ranks' `draws` do not exceed, by bisection.
uint64_t nth_least(std::vector<uint64_t> draws, int64_t count, const Communicator& ranks) {
  std::ranges::sort(draws);
  uint64_t low = 0;
  for (uint64_t high = UINT64_MAX; low < high;) {
    const uint64_t middle = low + (high - low) / 2;
    if (ranks.all_reduce<int64_t>(std::ranges::upper_bound(draws, middle) - draws.begin(), Reduction::kSum) >= count) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

/// What a class's owner tells the ranks that have its images.
struct Verdict {
  int32_t output = Assignment::kDropped;
  int32_t label = 0;
  uint64_t last_draw = UINT64_MAX;  ///< an image whose draw is greater is one too many
};

/// The steps of the choice, each of them collective, on the classes whose names this rank holds.
class Choice {
 public:
  Choice(const ClassNames& names, const ClassOptions& options, Assignments& assignments, const Communicator& ranks)
      : names_(names),
        options_(options),
        assignments_(assignments),
        ranks_(ranks),
        image_draws_(options.seed, "images of a class"),
        verdicts_(names.own().size()) {
    for (int64_t index = 0; index < names.own().size(); ++index) classes_.push_back({index});
    for (const std::vector<Assignment>& images : assignments) {
      MessageExchange exchange(ranks);
      for (const Assignment& image : send_to_owners(images, exchange)) ++classes_[index_of(image)].images;
    }
  }

  ChosenClasses run(const std::optional<std::vector<int32_t>>& listed) {
    ChosenClasses chosen;
    chosen.empty_classes = drop([](const Class& one) { return one.images == 0; }).classes;
    if (listed) {
      const int64_t first = names_.own_labels().begin;
      chosen.cut = drop([&](const Class& one) { return !std::ranges::binary_search(*listed, first + one.index); });
    }
    chosen.too_rare = drop_rare();
    if (options_.max_classes > 0) {
      const uint64_t last_draw = last_draw_of(options_.max_classes);
      const Removed surplus = drop([&](const Class& one) { return draw_of(one) > last_draw; });
      chosen.cut = {chosen.cut.classes + surplus.classes, chosen.cut.images + surplus.images};
    }
    if (options_.max_images > 0) chosen.cut.images += limit_images();
    chosen.spread = measure_spread();
    draw_outputs(chosen.spread.classes);
    for (int output = 0; output < (options_.holdout > 0 ? 2 : 1); ++output) chosen.names.push_back(number(output));
    pass_verdicts();
    return chosen;
  }

 private:
  struct Class {
    int64_t index = 0;  ///< among this rank's names
    int64_t images = 0;
  };

  int64_t index_of(const Assignment& image) const { return image.label - names_.own_labels().begin; }

  /// Returns the kept images that arrive here, because this rank holds their class.
  std::vector<Assignment> send_to_owners(const std::vector<Assignment>& images, MessageExchange& exchange) const {
    for (const Assignment& image : images) {
      if (image.is_kept()) exchange.add_value(names_.owner(image.label), image);
    }
    beat();
    return exchange.deliver_values<Assignment>();
  }

  Removed drop(const std::function<bool(const Class&)>& goes) {
    int64_t images = 0;
    const auto classes = static_cast<int64_t>(std::erase_if(classes_, [&](const Class& one) {
      const bool is_dropped = goes(one);
      if (is_dropped) images += one.images;
      return is_dropped;
    }));
    return {ranks_.all_reduce(classes, Reduction::kSum), ranks_.all_reduce(images, Reduction::kSum)};
  }

  Removed drop_rare() {
    int64_t most = 0;
    for (const Class& one : classes_) most = std::max(most, one.images);
    most = ranks_.all_reduce(most, Reduction::kMax);
    ranks_.agree_on_root([&] {
      if (most == 0) throw InputError("no image is left to pack. Check --edits, --labels and --keep-classes.");
      if (most >= options_.min_images) return;
      throw InputError("--min-images {} drops every class: the largest has {} images. Lower it.", options_.min_images,
                       most);
    });
    return drop([this](const Class& one) { return one.images < options_.min_images; });
  }

  uint64_t draw_of(const Class& one) const {
    const std::string_view name = names_.own()[one.index];
    return XXH3_64bits_withSeed(name.data(), name.size(), Random(options_.seed, "classes").bits(0));
  }

  /// The greatest draw among the `count` classes with the least.
  uint64_t last_draw_of(int64_t count) const {
    std::vector<uint64_t> draws(classes_.size());
    std::ranges::transform(classes_, draws.begin(), [&](const Class& one) { return draw_of(one); });
    return nth_least(std::move(draws), count, ranks_);
  }

  /// A class keeps the images with the least draws, of which no two are equal. Returns how many go.
  int64_t limit_images() {
    std::unordered_map<int64_t, std::priority_queue<uint64_t>> least_draws;  // by index, for classes with too many
    int64_t surplus = 0;
    for (Class& one : classes_) {
      if (one.images <= options_.max_images) continue;
      surplus += std::exchange(one.images, options_.max_images) - options_.max_images;
      least_draws.try_emplace(one.index);
    }
    for (const std::vector<Assignment>& images : assignments_) {
      MessageExchange exchange(ranks_);
      for (const Assignment& image : send_to_owners(images, exchange)) {
        const auto found = least_draws.find(index_of(image));
        if (found == least_draws.end()) continue;
        found->second.push(image_draws_.bits(image.row));
        if (std::ssize(found->second) > options_.max_images) found->second.pop();
      }
    }
    for (const auto& [index, draws] : least_draws) verdicts_[index].last_draw = draws.top();
    return ranks_.all_reduce(surplus, Reduction::kSum);
  }

  /// There are few different sizes: fewer than the square root of twice the images.
  Spread measure_spread() const {
    std::map<int64_t, int64_t> classes_by_size;
    for (const Class& one : classes_) ++classes_by_size[one.images];
    std::vector<std::array<int64_t, 2>> mine;
    for (const auto& [size, classes] : std::exchange(classes_by_size, {})) mine.push_back({size, classes});
    for (const auto& [size, classes] : gather_rows(ranks_, mine)) classes_by_size[size] += classes;
    return spread_of(classes_by_size);
  }

  void draw_outputs(int64_t total) {
    for (const Class& one : classes_) verdicts_[one.index].output = 0;
    if (options_.holdout == 0) return;
    ranks_.agree_on_root([&] {
      if (total < 2) {
        throw InputError("--holdout needs two classes, and there is one. Give a folder for each identity.");
      }
    });
    const auto held_out =
        std::clamp<int64_t>(std::llround(options_.holdout * static_cast<double>(total)), 1, total - 1);
    // This draw must never change: a model would be scored on classes that an earlier pack had it train on.
    const Permutation draw(total, Random(options_.seed, "holdout"));
    int64_t place = sum_before(ranks_, std::ssize(classes_));
    for (const Class& one : classes_) verdicts_[one.index].output = draw(place++) < held_out ? 1 : 0;
  }

  ClassNames number(int output) {
    int64_t label = sum_before(ranks_, std::ranges::count(verdicts_, output, &Verdict::output));
    StringTable own;
    for (const Class& one : classes_) {
      if (verdicts_[one.index].output != output) continue;
      verdicts_[one.index].label = static_cast<int32_t>(label++);
      own.push_back(names_.own()[one.index]);
    }
    return {std::move(own), ranks_};
  }

  void pass_verdicts() {
    for (std::vector<Assignment>& images : assignments_) {
      MessageExchange exchange(ranks_);
      std::vector<Verdict> answers;
      for (const Assignment& image : send_to_owners(images, exchange)) answers.push_back(verdicts_[index_of(image)]);
      const std::vector<Verdict> verdicts = exchange.reply(answers);
      for (size_t next = 0; Assignment& image : images) {
        if (!image.is_kept()) continue;
        const Verdict& verdict = verdicts[next++];
        image.output = image_draws_.bits(image.row) <= verdict.last_draw ? verdict.output : Assignment::kDropped;
        image.label = verdict.label;
      }
    }
  }

  const ClassNames& names_;
  const ClassOptions& options_;
  Assignments& assignments_;
  const Communicator& ranks_;
  Random image_draws_;
  std::vector<Class> classes_;     ///< those that are still kept, by ascending index
  std::vector<Verdict> verdicts_;  ///< [this rank's names]
};

}  // namespace

ChosenClasses choose_classes(const ClassNames& names, const ClassOptions& options,
                             const std::optional<std::vector<int32_t>>& listed, Assignments& assignments,
                             const Communicator& ranks) {
  return Choice(names, options, assignments, ranks).run(listed);
}

}  // namespace throng::pack
