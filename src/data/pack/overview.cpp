#include "data/pack/overview.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/log.hpp"
#include "core/text.hpp"
#include "data/pack/sources/captions.hpp"
#include "data/pack/sources/labels.hpp"
#include "formats/archives/names.hpp"
#include "io/shard_file.hpp"

namespace throng::pack {
namespace {

constexpr int64_t kMostCandidates = 1000;

bool has_any(const Example& example, const std::vector<std::string_view>& words) {
  const std::string name = lower_case(file_part(example.class_name));
  return std::ranges::any_of(words,
                             [&](std::string_view word) { return name.starts_with(word) || name.ends_with(word); });
}

bool is_named_like_split(const Example& example) {
  return has_any(example, {"train", "test", "valid", "query", "gallery", "probe", "images"});
}

/// As "train/cat", which makes another class than "val/cat".
bool lies_in_split(const Example& example) {
  const size_t slash = example.class_name.find('/');
  return slash != std::string::npos && is_split_name(example.class_name.substr(0, slash));
}

bool is_named_like_shard(const Example& example) {
  return has_any(example, {"shard", "part", "chunk"}) ||
         (example.class_name.starts_with("00") && example.class_name.size() == 5);
}

/// Completes "warning: ". Empty for a usual shape.
std::string oddity(const Spread& spread, const std::vector<Example>& examples) {
  const std::string& name = examples.front().class_name;
  if (spread.classes == 1) return fmt::format("all images are of one class, \"{}\"", name);
  if (spread.classes == 2 || (spread.classes <= 6 && std::ranges::any_of(examples, is_named_like_split))) {
    return fmt::format("there are only {} classes, such as \"{}\", which may be the parts of a data set",
                       spread.classes, name);
  }
  if (std::ranges::any_of(examples, lies_in_split)) {
    return fmt::format("classes are named like \"{}\", so one class in two splits counts as two", name);
  }
  if (spread.classes >= 10 && 10 * spread.single_image_classes >= 9 * spread.classes) {
    return fmt::format("{} of the {} classes have one image, so the labels may be the images' own ids",
                       spread.single_image_classes, spread.classes);
  }
  if (spread.classes >= 10 && 2 * spread.most > spread.images) {
    return fmt::format("one class has {} of the {} images, so its label may stand for none", spread.most,
                       spread.images);
  }
  if (spread.median >= 500 && 5 * spread.median >= 4 * spread.most &&
      std::ranges::all_of(examples, is_named_like_shard)) {
    return fmt::format("the classes are alike in size and named like \"{}\", so they may be shards", name);
  }
  return {};
}

}  // namespace

Spread spread_of(const std::map<int64_t, int64_t>& classes_by_size) {
  Spread spread{.least = classes_by_size.begin()->first, .most = classes_by_size.rbegin()->first};
  for (const auto& [size, classes] : classes_by_size) {
    spread.classes += classes;
    spread.images += size * classes;
    if (size == 1) spread.single_image_classes = classes;
  }
  for (int64_t smaller = 0; const auto& [size, classes] : classes_by_size) {
    if (2 * smaller < spread.classes) spread.median = size;
    smaller += classes;
  }
  return spread;
}

std::vector<Example> choose_examples(const std::vector<Example>& candidates) {
  std::vector<Example> chosen;
  for (const auto differs_in : {&Example::class_name, &Example::name}) {
    for (const Example& candidate : candidates) {
      if (chosen.size() < kExamples && std::ranges::count(chosen, candidate.*differs_in, differs_in) == 0) {
        chosen.push_back(candidate);
      }
    }
  }
  return chosen;
}

std::vector<Example> read_examples(const DatasetInfo& dataset) {
  const ShardReader shard(dataset, 0);
  const int64_t first_block = 0;
  BlockContents block;
  shard.read({&first_block, 1}, block);
  const StringTable names = shard.names();
  const StringTable class_names = read_class_names(dataset.folder);
  std::vector<Example> candidates;
  for (int64_t i = 0; i < std::min(std::ssize(block.samples), kMostCandidates); ++i) {
    if (block.samples[i].intact) {
      candidates.push_back({std::string(names[i]), std::string(class_names[block.samples[i].label])});
    }
  }
  return choose_examples(candidates);
}

std::vector<CaptionExample> read_caption_examples(const DatasetInfo& dataset) {
  if (!dataset.has_captions) return {};
  const ShardReader shard(dataset, 0);
  const StringTable names = shard.names();
  std::vector<CaptionExample> examples;
  BlockContents contents;
  for (int64_t block = 0; dataset.blocks.blocks_of(0).contains(block) && examples.size() < kExamples; ++block) {
    shard.read({&block, 1}, contents);
    for (const StoredSample& sample : contents.samples) {
      if (!sample.intact || examples.size() == kExamples) continue;
      examples.push_back({std::string(names[sample.image]), std::string(sample.caption)});
    }
  }
  return examples;
}

std::string describe(const std::vector<CaptionExample>& examples) {
  std::vector<std::string> shown(examples.size());
  std::ranges::transform(examples, shown.begin(), [](const CaptionExample& one) {
    return fmt::format("{} is {}", one.name, shown_caption(one.caption));
  });
  return examples.empty() ? "" : fmt::format("captions, for example: {}\n", fmt::join(shown, "; "));
}

bool is_unlabelled(const Spread& spread, const std::vector<Example>& examples) {
  return spread.classes == 1 && !examples.empty() && examples.front().class_name == kUnlabelled;
}

std::string describe(const Spread& spread, const std::vector<Example>& examples) {
  std::vector<std::string> shown(examples.size());
  std::ranges::transform(examples, shown.begin(),
                         [](const Example& one) { return fmt::format("{} is of \"{}\"", one.name, one.class_name); });
  return fmt::format("images a class: {} at least, {} in the median, {} at most\nfor example: {}\n", spread.least,
                     spread.median, spread.most, fmt::join(shown, "; "));
}

void warn_of_shape(const Spread& spread, const std::vector<Example>& examples) {
  if (examples.empty() || is_unlabelled(spread, examples)) return;
  const std::string odd = oddity(spread, examples);
  if (odd.empty()) return;
  log_warning(
      "{}. To train, give each identity its own folder, or say where the labels are with --label-from or "
      "--label-column.{}",
      odd, spread.classes == 1 ? " Distillation needs no labels: --label-from none says that there are none." : "");
}

}  // namespace throng::pack
