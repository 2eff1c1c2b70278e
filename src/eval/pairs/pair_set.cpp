#include "eval/pairs/pair_set.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "comm/gather.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "eval/pairs/roc.hpp"
#include "eval/pairs/verification.hpp"
#include "formats/archives/image_store.hpp"

namespace throng {
namespace {

constexpr double kMostlyOneKind = 0.9;

}  // namespace

PairSet::PairSet(const Path& pairs, const Path& images, std::string_view images_setting, const Communicator& ranks,
                 const std::string& columns)
    : path_(pairs), ranks_(ranks) {
  ranks.agree([&] {
    list_ = read_pair_list(pairs, columns);
    describe();
    mine_ = Partition(std::ssize(list_.names), ranks.size())[ranks.rank()];
    if (list_.images.empty()) {
      read_images(images.empty() ? list_.images_folder : images, images_setting);
    } else {
      std::vector<std::string> all = std::move(list_.images);
      images_.assign(std::move_iterator(all.begin() + mine_.begin), std::move_iterator(all.begin() + mine_.end));
    }
    for (int64_t i = 0; i < mine_.size(); ++i) {
      decode(mine_.begin + i, as_bytes(images_[i]));
      beat();
    }
  });
}

void PairSet::describe() const {
  const int64_t matches = std::ranges::count(list_.same, true);
  const int64_t mismatches = std::ssize(list_.same) - matches;
  log_info("{} has {} matches and {} mismatches, read as {}.", path_.string(), matches, mismatches, list_.reading);
  const double larger_share =
      static_cast<double>(std::max(matches, mismatches)) / static_cast<double>(list_.same.size());
  if (larger_share < kMostlyOneKind) return;
  log_warning("{} of the pairs in {} are {}, so any model gets an accuracy near {:.2f}. Give a list with both kinds.",
              matches * mismatches == 0 ? "all" : "nearly all", path_.string(),
              matches > mismatches ? "matches" : "mismatches", larger_share);
}

void PairSet::read_images(const Path& images, std::string_view images_setting) {
  if (images.empty()) {
    throw InputError("the pair list {} only names its images. Give their folder or archive with {}.", path_.string(),
                     images_setting);
  }
  images_.resize(mine_.size());
  const std::vector<size_t> missing =
      read_named_images(images, {list_.names.begin() + mine_.begin, list_.names.begin() + mine_.end},
                        [&](size_t index, Bytes bytes) { images_[index] = as_text(bytes); });
  if (missing.empty()) return;
  const size_t first = mine_.begin + missing.front();
  throw InputError(
      "the pair list {}, line {}: {} is not in {}. Check {}: no pair can be left out, since that would shift the "
      "folds.",
      path_.string(), list_.lines[first], list_.names[first], images.string(), images_setting);
}

Image PairSet::decode(int64_t image, Bytes bytes) const {
  try {
    return decode_image(bytes);
  } catch (const InputError& reason) {
    throw InputError("{} of {} cannot be decoded: {}. Replace it.", list_.names[image], path_.string(), reason.what());
  }
}

std::vector<uint8_t> PairSet::sample(int64_t count, Framing framing) const {
  const int64_t taken = std::min(count, mine_.size());
  std::vector<uint8_t> pixels;
  for (int64_t step = 0; step < taken; ++step) {
    const int64_t i = step * mine_.size() / taken;
    append_framed(decode(mine_.begin + i, as_bytes(images_[i])), framing, pixels);
  }
  return pixels;
}

std::vector<double> PairSet::distances(ImageEmbedder& embedder, const BreakPoint& may_break) const {
  const int64_t dimensions = embedder.dimensions();
  std::vector<float> mine(mine_.size() * dimensions);
  {
    Progress progress("Embedding " + path_.filename().string(), mine_.size());
    ImageQueue queue(
        embedder, [&](int64_t index, Bytes bytes) { return decode(mine_.begin + index, bytes); },
        [&](int64_t index, std::span<const float> embedding) {
          std::ranges::copy(embedding, mine.begin() + index * dimensions);
          progress.update(index + 1);
        });
    for (int64_t i = 0; i < ceil_div(std::ssize(list_.names), ranks_.size()); ++i) {
      if (i % embedder.batch() == 0) may_break();
      if (i < mine_.size()) queue.push(i, as_bytes(images_[i]));
    }
    queue.flush();
  }
  const std::vector<float> all = gather_rows(ranks_, mine, dimensions);
  if (!std::ranges::all_of(all, [](float value) { return std::isfinite(value); })) return {};

  const auto embedding = [&](int64_t image) { return std::span(all).subspan(image * dimensions, dimensions); };
  std::vector<double> distances;
  distances.reserve(list_.pairs.size());
  for (const auto& [first, second] : list_.pairs) {
    distances.push_back(squared_distance(embedding(first), embedding(second)));
  }
  return distances;
}

nlohmann::json PairSet::score(ImageEmbedder& embedder, const BreakPoint& may_break) const {
  const std::vector<double> found = distances(embedder, may_break);
  return found.empty() ? nlohmann::json() : verification_metrics(found, list_.same);
}

std::vector<std::string> PairSet::score_names() const {
  std::vector<std::string> names{"accuracy"};
  const int64_t mismatches = std::ranges::count(list_.same, false);
  if (mismatches == 0 || mismatches == std::ssize(list_.same)) return names;
  names.emplace_back("auc");
  for (const double far : kReportedFars) {
    if (allowed_false_accepts(far, mismatches) > 0) names.push_back(tar_name(far));
  }
  return names;
}

std::vector<std::string> set_names(const std::vector<std::string>& paths) {
  std::vector<std::string> stems;
  stems.reserve(paths.size());
  for (const Path path : paths) stems.push_back((path.has_filename() ? path : path.parent_path()).stem().string());
  std::vector<std::string> names = stems;
  for (size_t i = 0; i < paths.size(); ++i) {
    if (std::ranges::count(stems, stems[i]) > 1) names[i] = paths[i];
    const auto earlier = std::count(paths.begin(), paths.begin() + i, paths[i]);
    if (earlier > 0) names[i] += fmt::format(" ({})", earlier + 1);
  }
  return names;
}

Path images_of_list(const std::vector<std::string>& images, size_t index) {
  return images.empty() ? "" : images.at(images.size() == 1 ? 0 : index);
}

}  // namespace throng
