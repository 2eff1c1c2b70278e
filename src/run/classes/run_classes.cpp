#include "run/classes/run_classes.hpp"

#include <fmt/ranges.h>

#include "core/error.hpp"
#include "core/log.hpp"
#include "weights/chosen_checkpoint.hpp"
#include "weights/model_file.hpp"

namespace throng {
namespace {

/// The share of the other classes that beat an image's own is near 0 with the right centres, and 0.5 with wrong ones.
constexpr double kSuspectShareOfBetter = 0.25;

int64_t classes_in(const CheckpointReader& checkpoint) { return checkpoint.header().at("data").at("classes"); }

}  // namespace

RunClasses::RunClasses(ClassesSetup setup)
    : setup_(std::move(setup)),
      deck_(setup_.deck),
      world_(setup_.world),
      rows_(setup_.trainer.objective().class_rows()) {
  if (rows_ != nullptr) names_.emplace(setup_.set, rows_->mine(), world_);
}

void RunClasses::restore(const CheckpointReader& checkpoint) {
  const bool is_same_data = checkpoint.header().at("data").at("fingerprint") == setup_.set.fingerprint;
  const Deck trained = stored_deck(checkpoint);
  const bool is_same_head = is_same_data && trained.has_head() && trained.distil.loss == deck_.distil.loss &&
                            trained.head.sub_centres == deck_.head.sub_centres;
  matched_.reset();  // of a later checkpoint, which proved damaged
  setup_.trainer.restore(checkpoint, is_same_head);
  is_restored_ = trained.has_head();
  if (rows_ == nullptr || is_same_head) return;
  if (!trained.has_head())
    return log_warning("the objective has changed, so the head starts afresh, as head.init says.");
  const std::string obstacle = keep_from(checkpoint);
  if (obstacle.empty()) return;
  log_warning("no class keeps its centre from {}, since {}.", checkpoint.path().string(), obstacle);
  keep_none(classes_in(checkpoint));
}

std::string RunClasses::keep_from(const CheckpointReader& checkpoint) {
  std::string obstacle;
  std::optional<StoredNames> stored;
  world_.agree([&] {
    obstacle = rows_->obstacle(checkpoint);
    if (!obstacle.empty()) return;
    std::vector<std::string> folders = deck_.data.train;
    folders.push_back(deck_.head.names_from);
    stored = StoredNames::find(checkpoint, folders);
    if (!stored && !deck_.head.names_from.empty()) {
      deck_.refuse("head.names_from", fmt::format("is not the packed set that {} was trained on. Name that one.",
                                                  checkpoint.path().string()));
    }
  });
  if (!obstacle.empty()) return obstacle;
  if (world_.all_reduce(stored ? 1 : 0, Reduction::kMin) == 0) {
    return fmt::format(
        "it does not hold its classes' names, and its training set is no longer at {}. Give "
        "head.names_from a copy of that set, or pack the old images again for it",
        stored_deck(checkpoint).data.train.front());
  }
  matched_ = match_names(*names_, setup_.set, *stored, classes_in(checkpoint), world_);
  rows_->keep(&checkpoint, matched_->stored_rows);
  source_ = checkpoint.path();
  return "";
}

void RunClasses::keep_none(int64_t dropped) {
  matched_ = {.stored_rows = std::vector<int32_t>(names_->size(), kNewClass), .dropped = dropped};
  source_.clear();
  rows_->keep(nullptr, matched_->stored_rows);
}

void RunClasses::keep_from_head_init() {
  const std::string& named = deck_.head.init;
  std::string path;
  world_.agree_on_root([&] {
    const bool may_be_one = std::filesystem::exists(named) || names_best_link(named);
    const std::optional<Path> found = may_be_one ? find_checkpoint(named) : std::nullopt;
    if (!found || !is_checkpoint(*found)) {
      deck_.refuse("head.init", "is no checkpoint or run folder. Name one, or write \"data\" or \"random\".");
    }
    path = found->string();
  });
  path = world_.broadcast(path);
  std::optional<CheckpointReader> checkpoint;
  world_.agree([&] { checkpoint.emplace(path); });
  const std::string obstacle = keep_from(*checkpoint);
  world_.agree_on_root([&] {
    if (obstacle.empty()) return;
    deck_.refuse("head.init", fmt::format("cannot give its centres, since {}. With head.init = \"data\" every class "
                                          "starts at the mean of its images.",
                                          obstacle));
  });
}

void RunClasses::start() {
  if (rows_ == nullptr) return;
  if (!is_restored_ && deck_.head.init == kCentresFromData) keep_none(/*dropped=*/0);
  if (!is_restored_ && deck_.head.starts_from_checkpoint()) keep_from_head_init();
  if (!matched_) {
    if (!is_restored_ && !deck_.backbone.init.empty() && rows_->starts_at_means()) {
      log_info(
          "The head starts at random, and its first gradients may undo what the backbone knows. head.init starts "
          "it from the data, or from a checkpoint.");
    }
    return;
  }
  ClassImages images(setup_, matched_->stored_rows);
  std::vector<KeptImages> samples;
  KeptImages all_samples;
  int64_t embedded = 0;
  for (const TrainingSet::Part& part : setup_.set.parts) {
    samples.push_back(images.sample_kept(part));
    std::ranges::copy(samples.back().embeddings, std::back_inserter(all_samples.embeddings));
    std::ranges::copy(samples.back().labels, std::back_inserter(all_samples.labels));
    if (rows_->starts_at_means()) embedded += images.add_to_means(part);
  }
  report(embedded);
  const bool has_new_classes = matched_->kept < setup_.set.classes;
  if (has_new_classes && rows_->starts_at_means()) rows_->finish_means(matched_->stored_rows, all_samples);
  for (size_t i = 0; i < samples.size(); ++i) check_kept(setup_.set.parts[i].dataset.folder, samples[i]);
  matched_.reset();
}

void RunClasses::report(int64_t images_embedded) {
  const int64_t added = setup_.set.classes - matched_->kept;
  changes_ = {{"kept", matched_->kept}, {"added", added}, {"dropped", matched_->dropped}};
  log_info("Classes: {} kept{}, {} added{}, {} dropped{}.", matched_->kept,
           source_.empty() ? "" : fmt::format(" by name from {}", source_.string()), added,
           images_embedded > 0 ? fmt::format(" at the mean embeddings of their {} images", images_embedded) : "",
           matched_->dropped,
           matched_->first_dropped.empty()
               ? ""
               : fmt::format(" ({}{})", fmt::join(matched_->first_dropped, ", "),
                             matched_->dropped > std::ssize(matched_->first_dropped) ? ", ..." : ""));
  if (!source_.empty() && matched_->kept == 0) {
    log_warning("no class has a name that {} knows. If they are the same classes, pack them under the same names.",
                source_.string());
  }
}

// Equal names need not be equal classes: RecordIO numbers every set's from 0.
void RunClasses::check_kept(const Path& folder, const KeptImages& images) const {
  if (images.labels.empty()) return;
  double nearest_to_own = 0;
  double better_classes = 0;
  const Buffer embeddings = host_buffer(images.embeddings, deck_.backbone.embedding);
  for (const float better : setup_.trainer.objective().count_better_classes(embeddings, images.labels)) {
    nearest_to_own += better < 1 ? 1 : 0;
    better_classes += better;
  }
  // Every rank of the head has the counts, and any other has none.
  log_info("Of {} images of kept classes in {}, {} are nearest to their own centre.", images.labels.size(),
           folder.string(), world_.all_reduce(nearest_to_own, Reduction::kMax));
  const auto rivals = static_cast<double>(std::ssize(images.labels) * (setup_.set.classes - 1));
  if (world_.all_reduce(better_classes, Reduction::kMax) <= kSuspectShareOfBetter * rivals) return;
  log_warning(
      "the kept centres fit {} little better than chance. Either its names stand for other classes than in "
      "{}, or the backbone is not the one that they were trained with, or they were hardly trained, or new classes "
      "claim their images. A new "
      "run with head.init = \"data\" keeps none.",
      folder.string(), source_.string());
}

void RunClasses::save(CheckpointWriter& writer, nlohmann::json& header) const {
  if (names_) names_->save(writer, header);
}

}  // namespace throng
