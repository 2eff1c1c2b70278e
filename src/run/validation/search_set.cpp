#include "run/validation/search_set.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "comm/gather.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/dataset.hpp"
#include "io/shard_file.hpp"
#include "search/match_counts.hpp"

namespace throng {
namespace {

struct ShardRows {
  std::vector<int64_t> labels;
  std::vector<int64_t> source_rows;
  StringTable names;
};

ShardRows read_shard_rows(const DatasetInfo& dataset, int64_t shard, bool with_names) {
  try {
    const ShardReader reader(dataset, shard);
    ShardRows rows{read_list(h5::File::open(dataset.shard_path(shard)), "labels"), reader.source_rows()};
    if (with_names) rows.names = reader.names();
    const auto all_below = [](const std::vector<int64_t>& numbers, int64_t limit) {
      return std::ranges::all_of(numbers, [&](int64_t number) { return Range{0, limit}.contains(number); });
    };
    if (!all_below(rows.labels, dataset.classes) || !all_below(rows.source_rows, dataset.images)) {
      throw Error("its labels or source rows are damaged");
    }
    return rows;
  } catch (const Error& error) {
    throw InputError("{}. {}", describe_shard_fault(dataset, shard, error), kRepackAdvice);
  }
}

/// Reads the sides of one set, one after the other.
class SideReader {
 public:
  explicit SideReader(const SearchRules& rules) : rules_(rules) {}

  SearchSide read(DatasetInfo dataset) {
    const std::vector<std::string> names = class_names(dataset);
    const std::vector<int64_t> common_labels = number_classes(names);
    const int64_t marked = rules_.any() ? dataset.images : 0;
    RowMarks& marks = marks_.emplace_back(RowMarks{std::vector<int64_t>(marked), std::vector<RowRole>(marked)});
    std::vector<int64_t> labels(dataset.images);
    for (int64_t shard = 0; shard < dataset.blocks.shards(); ++shard, beat()) {
      const bool wants_example = example_name_.empty() && shard == 0;
      const ShardRows rows = read_shard_rows(dataset, shard, rules_.reads_names() || wants_example);
      if (wants_example && rows.names.size() > 0) example_name_ = rows.names[0];
      for (int64_t i = 0; i < std::ssize(rows.labels); ++i) {
        const int64_t row = rows.source_rows[i];
        labels[row] = common_labels[rows.labels[i]];
        if (!rules_.any()) continue;
        try {
          rules_.mark(row, std::string(rules_.reads_names() ? rows.names[i] : ""), names[rows.labels[i]], marks);
        } catch (const InputError& error) {
          throw InputError("{}: {}", dataset.folder.string(), error.what());
        }
        labels[row] = label_in_role(labels[row], marks.roles[row]);
      }
    }
    return {std::move(dataset), std::move(labels), marks.cameras};
  }

  RuleCounts rule_counts(int64_t same_camera_pairs) const {
    std::vector<const RowMarks*> sides{&marks_.front()};
    if (marks_.size() > 1) sides.push_back(&marks_.back());
    return RuleCounts::of(sides, same_camera_pairs);
  }
  const std::string& example_name() const { return example_name_; }

 private:
  /// Data sets that were packed apart number their classes apart, so the gallery's get the labels of the queries'
  /// classes of their names. The others match nothing.
  std::vector<int64_t> number_classes(const std::vector<std::string>& names) {
    std::vector<int64_t> labels(names.size());
    const bool are_queries = marks_.empty();
    for (int64_t label = 0; label < std::ssize(names); ++label) {
      if (are_queries) query_labels_.emplace(names[label], label);
      const auto found = query_labels_.find(names[label]);
      labels[label] = are_queries ? label : (found != query_labels_.end() ? found->second : -1);
    }
    return labels;
  }

  const SearchRules& rules_;
  std::vector<RowMarks> marks_;  ///< of each side so far
  std::unordered_map<std::string, int64_t> query_labels_;
  std::string example_name_;
};

[[noreturn]] void refuse_without_matches(const SearchSpec& spec, const SearchSet& set) {
  const std::string queries = spec.queries.string();
  if (set.rule_counts.same_camera_pairs > 0) {
    throw InputError("no image of {} has a match from another camera, among {} cameras. Check validation.cameras.",
                     queries, set.rule_counts.cameras);
  }
  if (set.sides.size() == 1) {
    throw InputError(
        "the retrieval set {} has one image a class at most, so no search can succeed. Give validation.retrieval a set "
        "with several images of each class.",
        queries);
  }
  throw InputError(
      "no image of {}, with classes such as \"{}\", has a match in {}, with classes such as \"{}\". Pack both so that "
      "they name their classes alike; see --label-from.",
      queries, class_names(set.sides[0].dataset).back(), set.sides[1].dataset.folder.string(),
      class_names(set.sides[1].dataset).back());
}

void log_search(const SearchSpec& spec, const SearchSet& set) {
  const std::string queries = spec.queries.string();
  const int64_t images = set.sides[0].dataset.images;
  if (set.sides.size() > 1) {
    log_info("Validation searches for the {} images of {} among the {} of {}, and matches classes by name.", images,
             queries, set.sides[1].dataset.images, set.sides[1].dataset.folder.string());
  } else if (spec.gallery) {
    log_info("{} has the same images as its gallery, so each query leaves itself out.", queries);
  }
  spec.rules.log(queries, set.rule_counts);
  spec.rules.warn_of_unused_cameras(queries, set.example_name);
  if (set.matched_queries < images) {
    log_info("{} of the {} images of {} have no match, and do not count as queries.", images - set.matched_queries,
             images, queries);
  }
}

}  // namespace

std::vector<SearchSpec> search_specs(const ValidationSettings& settings) {
  std::vector<SearchSpec> specs;
  const auto entry_for = [](const std::vector<std::string>& list, size_t index) {
    return list.empty() ? "" : list.at(list.size() == 1 ? 0 : index);
  };
  const auto add = [&](const Path& queries, std::optional<Path> gallery) {
    SearchRules rules({entry_for(settings.cameras, specs.size()), settings.junk, settings.distractors}, "validation.");
    if (!rules.cameras_array().empty()) {
      throw InputError(
          "validation.cameras names an array, which a packed set lacks. Give market, msmt17 or name:REGEX.");
    }
    specs.push_back({queries, std::move(gallery), std::move(rules)});
  };
  for (const std::string& folder : settings.retrieval) add(folder, std::nullopt);
  for (size_t i = 0; i < settings.queries.size(); ++i) add(settings.queries[i], entry_for(settings.gallery, i));
  return specs;
}

SearchSet read_search_set(const SearchSpec& spec) {
  SideReader reader(spec.rules);
  SearchSet set;
  set.sides.push_back(reader.read(open_dataset(spec.queries)));
  if (spec.gallery) {
    DatasetInfo gallery = open_dataset(*spec.gallery);
    if (gallery.fingerprint != set.sides[0].dataset.fingerprint) set.sides.push_back(reader.read(std::move(gallery)));
  }
  const SearchSide& queries = set.sides.front();
  MatchCounter counter(queries.labels, queries.cameras);
  counter.add_gallery_rows(set.sides.back().labels, set.sides.back().cameras);
  const MatchCounts matches = counter.counts({0, set.sides.size() == 1 ? queries.dataset.images : 0});
  set.most_matches = std::ranges::max(matches.valid);
  set.matched_queries = std::ranges::count_if(matches.valid, [](int64_t count) { return count > 0; });
  set.rule_counts = reader.rule_counts(matches.same_camera);
  set.example_name = reader.example_name();
  return set;
}

std::vector<SearchSide> open_search_set(const SearchSpec& spec, const Communicator& ranks) {
  std::vector<DatasetInfo> datasets{open_dataset(spec.queries, ranks)};
  if (spec.gallery) datasets.push_back(open_dataset(*spec.gallery, ranks));
  for (const DatasetInfo& dataset : datasets) require_shards(dataset, ranks);
  SearchSet set;
  ranks.agree_on_root([&] {
    set = read_search_set(spec);
    if (set.matched_queries == 0) refuse_without_matches(spec, set);
    log_search(spec, set);
  });
  // The other ranks have nothing to give, so a gather copies rank 0's to all.
  set.sides.resize(ranks.all_reduce(std::ssize(set.sides), Reduction::kMax));
  for (size_t i = 0; i < set.sides.size(); ++i) {
    SearchSide& side = set.sides[i];
    side = {datasets[i], gather_rows(ranks, side.labels), gather_rows(ranks, side.cameras)};
  }
  return std::move(set.sides);
}

}  // namespace throng
