#include "run/checkpoints/best_checkpoint.hpp"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/log.hpp"
#include "core/units.hpp"
#include "data/dataset.hpp"
#include "eval/pairs/pair_set.hpp"
#include "formats/bytes/mapped_file.hpp"
#include "io/checkpoint_file.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;

constexpr const char* kBestLink = "best.h5";
constexpr std::string_view kEarlierBestPrefix = "earlier-best-";

/// One spelling for "a", "./a/" and a link to it.
std::string identify_pair_set(const Path& pairs, const Path& images) {
  if (!fs::is_regular_file(pairs)) return real_path(pairs);
  const MappedFile file(pairs, "the pair set");
  XXH64_hash_t hash = 0;
  for (size_t at = 0; at < file.bytes().size(); at += kMiB) {
    const std::string_view piece = file.bytes().substr(at, kMiB);
    hash = XXH3_64bits_withSeed(piece.data(), piece.size(), hash);
    file.release_pages();
  }
  const bool holds_its_images = pairs.extension() == ".bin";
  return fmt::format("{:016x}{}", hash, images.empty() || holds_its_images ? "" : " in " + real_path(images));
}

std::string identify_dataset(const Path& folder) {
  return is_dataset(folder) ? open_dataset(folder).fingerprint : real_path(folder);
}

/// A set that is no longer there, as one of an earlier job's may be, is known by its path.
std::vector<std::string> identify_sets(const ValidationSettings& validation) {
  std::vector<std::string> sets;
  sets.reserve(validation.pairs.size() + validation.retrieval.size() + validation.classification.size());
  for (size_t i = 0; i < validation.pairs.size(); ++i) {
    sets.push_back("pairs " + identify_pair_set(validation.pairs[i], images_of_list(validation.images, i)));
  }
  for (const std::string& folder : validation.retrieval) {
    sets.push_back((validation.flip_retrieval ? "flipped retrieval " : "retrieval ") + identify_dataset(folder));
  }
  for (const std::string& folder : validation.classification) {
    sets.push_back("classification " + identify_dataset(folder));
  }
  std::ranges::sort(sets);
  return sets;
}

/// The step of the checkpoint that `link` points to, and -1 if it is not such a link.
int64_t linked_step(const Path& link) { return fs::is_symlink(link) ? checkpoint_step(fs::read_symlink(link)) : -1; }

/// Replaces one of our links in a single step, so that no kill leaves it missing. A user's file of that name stays.
void point(const Path& link, const Path& checkpoint) {
  std::error_code error;
  if (fs::exists(fs::symlink_status(link)) && linked_step(link) < 0) {
    error = std::make_error_code(std::errc::file_exists);
  } else {
    const Path fresh = partial_path(link);
    if (linked_step(fresh) >= 0) fs::remove(fresh);
    fs::create_symlink(checkpoint.filename(), fresh, error);
    if (!error) fs::rename(fresh, link, error);
  }
  if (error) log_warning("{} cannot point to {}: {}.", link.string(), checkpoint.string(), error.message());
}

}  // namespace

BestCheckpoint::BestCheckpoint(Path folder, const ValidationSettings& validation)
    : folder_(std::move(folder)), sets_(identify_sets(validation)) {}

void BestCheckpoint::resume(const nlohmann::json& best, const ValidationSettings& before) {
  if (!best.at("score").is_number()) return;
  const int64_t step = best.at("step");
  const double score = best.at("score");
  // The first release recorded only the sets' paths, in the deck.
  if (sets_ == (best.contains("sets") ? best.at("sets").get<std::vector<std::string>>() : identify_sets(before))) {
    step_ = step;
    score_ = score;
    return;
  }
  const Path winner = checkpoint_path(folder_, step);
  const Path link = folder_ / fmt::format("{}{:08}.h5", kEarlierBestPrefix, step);
  if (fs::exists(winner)) point(link, winner);
  log_warning(
      "the validation sets have changed, so the best score so far ({:.4f}, at step {}) no longer counts, and there is "
      "no {} until the next validation.{}",
      score, step, kBestLink,
      fs::exists(link) ? fmt::format(" That step's checkpoint is kept until you remove {}.", link.string()) : "");
}

bool BestCheckpoint::offer(double score) {
  if (!std::isfinite(score) || (score_ && score <= *score_)) return false;
  score_ = score;
  return true;
}

nlohmann::json BestCheckpoint::describe() const {
  return {{"step", step_}, {"score", score_ ? nlohmann::json(*score_) : nlohmann::json()}, {"sets", sets_}};
}

void BestCheckpoint::link() const {
  const Path link = folder_ / kBestLink;
  const Path best = checkpoint_path(folder_, step_);
  if (step_ > 0 && fs::exists(best)) {
    point(link, best);
  } else if (linked_step(link) >= 0) {
    fs::remove(link);
  }
}

std::set<int64_t> BestCheckpoint::kept_steps() const {
  std::set<int64_t> steps{step_};
  for (const auto& entry : fs::directory_iterator(folder_)) {
    if (entry.path().filename().string().starts_with(kEarlierBestPrefix)) steps.insert(linked_step(entry.path()));
  }
  return steps;
}

}  // namespace throng
