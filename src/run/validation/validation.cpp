#include "run/validation/validation.hpp"

#include <algorithm>
#include <cmath>

#include "comm/gather.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/dataset.hpp"
#include "data/load/evaluation_reader.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "eval/retrieval/retrieval_metrics.hpp"
#include "run/validation/scored_sets.hpp"
#include "run/validation/validation_memory.hpp"
#include "search/retrieval.hpp"

namespace throng {
namespace {

bool all_finite(const std::vector<float>& values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

struct BrokenOff {};

/// Collective. Throws BrokenOff on all ranks if one must stop. Otherwise returns whether all ranks say `is_done`.
bool meet(const Communicator& world, bool must_stop, bool is_done) {
  std::array<int64_t, 2> any{must_stop ? 1 : 0, is_done ? 0 : 1};
  world.all_reduce(host_buffer(std::span<int64_t>(any)), Reduction::kMax);
  if (any[0] > 0) throw BrokenOff();
  return any[1] == 0;
}

void warn_of_trained_classes(const std::string& folder, const TrainingSet& training_set) {
  const StringTable names = read_class_names(folder);
  const std::vector<int64_t> labels = labels_of_names(training_set, names);
  const auto is_trained = [](int64_t label) { return label != kNoSuchClass; };
  const auto first = std::ranges::find_if(labels, is_trained);
  if (first == labels.end()) return;
  log_warning(
      "{} of the {} classes of {} have names that data.train has too, such as \"{}\". If they are the same "
      "classes, its score is not one on unseen ones, and is too high: take them out of either set.",
      std::ranges::count_if(labels, is_trained), names.size(), folder, names[first - labels.begin()]);
}

}  // namespace

Validation::Validation(const Deck& deck, const TrainingSet& training_set, Trainer& trainer, const Communicator& world,
                       const Device& device, IoQueue& io)
    : deck_(deck), trainer_(trainer), world_(world), device_(device), io_(io) {
  open_pair_sets();
  open_search_sets();
  open_caption_sets();
  world.agree_on_root([&] {
    for (const std::string& folder : deck.validation.retrieval) warn_of_trained_classes(folder, training_set);
    for (const std::string& folder : deck.validation.queries) warn_of_trained_classes(folder, training_set);
  });
  for (const std::string& folder : deck.validation.classification) {
    classification_sets_.push_back(open_classification_set(folder, training_set));
  }
}

void Validation::open_pair_sets() {
  const ValidationSettings& settings = deck_.validation;
  std::exception_ptr fault;
  try {
    for (size_t i = 0; trainer_.tower() != nullptr && i < settings.pairs.size(); ++i) {
      pair_sets_.emplace_back(settings.pairs[i], images_of_list(settings.images, i), "validation.images",
                              trainer_.group());
    }
  } catch (const AgreedError&) {
    fault = std::current_exception();  // only the backbone's ranks have agreed on it
  }
  world_.agree([&] {
    if (fault) std::rethrow_exception(fault);
  });
}

void Validation::open_search_sets() {
  std::vector<SearchSpec> specs;
  world_.agree([&] { specs = search_specs(deck_.validation); });
  if (specs.empty()) return;
  const Communicator readers = world_.duplicate();
  io_.run("start-up", [&] {
    for (const SearchSpec& spec : specs) search_sets_.push_back(open_search_set(spec, readers));
  });
}

void Validation::open_caption_sets() {
  const TowerSpec& tower = *trainer_.model().tower;
  for (const std::string& folder : deck_.validation.captions) {
    DatasetInfo dataset = open_whole_dataset(folder, world_, io_);
    world_.agree([&] { check_caption_set(deck_, dataset, tower); });
    if (trainer_.tower() == nullptr) continue;
    caption_sets_.emplace_back(std::move(dataset), *tower.text->tokenizer, trainer_.group(), io_);
  }
}

// Data sets that were packed apart number their classes apart, so they are matched by name.
Validation::ClassificationSet Validation::open_classification_set(const std::string& folder,
                                                                  const TrainingSet& training_set) const {
  ClassificationSet set{open_whole_dataset(folder, world_, io_)};
  world_.agree([&] {
    if (trainer_.model().objective->class_vectors == ClassVectors::kNone) {
      deck_.refuse("validation.classification", "needs an objective that learns classes. Use validation.retrieval.");
    }
    const StringTable names = read_class_names(set.dataset.folder);
    set.trained_labels = labels_of_names(training_set, names);
    for (int64_t label = 0; label < names.size(); ++label) {
      if (set.trained_labels[label] == kNoSuchClass) {
        deck_.refuse("validation.classification",
                     fmt::format("has the class \"{}\", which {} lacks. Name the classes alike in both, or score "
                                 "unseen classes with validation.retrieval.",
                                 names[label], deck_.data.train_in_words()));
      }
      if (set.trained_labels[label] == kSeveralClasses) {
        deck_.refuse("validation.classification",
                     fmt::format("has the class \"{0}\", which several training sets have, and they are kept apart. "
                                 "Name it with its set, as in \"{1}{0}\", or use validation.retrieval.",
                                 names[label], training_set.parts[0].class_prefix));
      }
    }
  });
  return set;
}

std::optional<ImageEmbedder> Validation::embedder(bool flip) const {
  if (trainer_.tower() == nullptr) return std::nullopt;
  return ImageEmbedder(*trainer_.tower(), {deck_.train.micro_batch, flip}, device_);
}

std::optional<HostEmbeddings> Validation::embed(const SearchSide& side, ImageEmbedder& images,
                                                const BreakPoint& may_break) const {
  std::vector<float> values = embed_on_every_rank(side.dataset, images, trainer_.group(), io_, may_break);
  if (!all_finite(values)) return std::nullopt;
  return HostEmbeddings(side.dataset.folder.string(), std::move(values), images.dimensions(), side.labels,
                        side.cameras);
}

nlohmann::json Validation::search(const std::vector<SearchSide>& sides, const BreakPoint& may_break) const {
  ImageEmbedder images = *embedder(deck_.validation.flip_retrieval);
  std::vector<HostEmbeddings> embedded;
  for (const SearchSide& side : sides) {
    std::optional<HostEmbeddings> rows = embed(side, images, may_break);
    if (!rows) return nullptr;
    embedded.push_back(std::move(*rows));
  }
  // The rows have unit length already, and the dot product also takes the zeros of a dead model.
  const SweepOptions sweep{.cosine = false, .room_bytes = validation_search_room_bytes(device_.space)};
  const Retrieval found =
      retrieve({embedded.front(), embedded.back(), trainer_.group(), device_, trainer_.collectives()},
               {.sweep = sweep, .matching = Matching::kLabels, .may_break = may_break});
  nlohmann::json metrics = query_metrics(found, 1);
  const std::vector<double> cmc = cmc_curve(found.ranks, kPublishedRanks.back());
  for (const int64_t k : kPublishedRanks) metrics[fmt::format("R@{}", k)] = cmc.at(k - 1);
  return metrics;
}

nlohmann::json Validation::classify(const ClassificationSet& set, const BreakPoint& may_break) const {
  std::optional<ImageEmbedder> images = embedder(/*flip=*/false);
  std::optional<EvaluationReader> reader;
  if (images) reader.emplace(set.dataset, trainer_.group(), io_, device_, images->framing(), images->batch());
  const int64_t dimensions = deck_.backbone.embedding;
  std::array<int64_t, 2> right{};  // at top-1 and top-5
  Progress progress("Classifying", set.dataset.images);
  for (int64_t done = 0; done < set.dataset.images; progress.update(done)) {
    may_break();
    std::vector<float> values;
    std::vector<int64_t> labels;
    if (reader) {
      const Batch batch = reader->next();
      std::ranges::copy(images->embed(batch[kPixels]), std::back_inserter(values));
      for (int64_t i = 0; i < batch.size(); ++i) labels.push_back(set.trained_labels[batch[kLabel].as<int64_t>()[i]]);
    }
    values = gather_rows(world_, values, dimensions);
    labels = gather_rows(world_, labels);
    require(!labels.empty(), "the reader must give every image");
    done += std::ssize(labels);
    for (const float better : trainer_.objective().count_better_classes(host_buffer(values, dimensions), labels)) {
      right[0] += better < 1 ? 1 : 0;
      right[1] += better < 5 ? 1 : 0;
    }
  }
  world_.all_reduce(host_buffer(std::span<int64_t>(right)),
                    Reduction::kMax);  // all of the head's ranks have the counts
  const auto share = [&](int64_t count) {
    return static_cast<double>(count) / static_cast<double>(set.dataset.images);
  };
  return {{"top-1", share(right[0])}, {"top-5", share(right[1])}, {"images", set.dataset.images}};
}

std::vector<ScoredSet> Validation::sets() const {
  std::vector<ScoredSet> sets = scored_sets(deck_.validation);
  for (size_t i = 0; i < pair_sets_.size(); ++i) sets[i].metrics = pair_sets_[i].score_names();
  return sets;
}

std::optional<ValidationScores> Validation::score(const std::function<bool()>& must_stop) {
  try {
    return score_sets(must_stop);
  } catch (const BrokenOff&) {
    log_info("Step {}: validation was broken off.", current_activity().step);
    return std::nullopt;
  }
}

ValidationScores Validation::score_sets(const std::function<bool()>& must_stop) const {
  const BreakPoint may_break = [&] { meet(world_, must_stop(), /*is_done=*/false); };
  std::vector<std::string> names;
  for (const ScoredSet& set : scored_sets(deck_.validation)) names.push_back(set.name);

  ValidationScores scores;
  size_t done = 0;
  const auto add = [&](const nlohmann::json& metrics) {
    scores.sets[names[done++]] = metrics;
    scores.is_finite = scores.is_finite && !metrics.is_null();
  };
  for (const PairSet& set : pair_sets_) {
    ImageEmbedder images = *embedder(/*flip=*/true);
    add(set.score(images, may_break));
  }
  for (const std::vector<SearchSide>& set : search_sets_) {
    if (trainer_.tower() != nullptr) add(search(set, may_break));
  }
  for (const CaptionSet& set : caption_sets_) {
    ImageEmbedder images = *embedder(/*flip=*/false);
    TextEmbedder text(*trainer_.tower(), trainer_.model().tower->text->tokenizer, images.batch(), device_);
    add(set.score(images, text, trainer_.collectives(), may_break));
  }
  // The head's own ranks have had nothing to do so far, and meet the others at each of their break points here.
  while (!meet(world_, trainer_.tower() == nullptr && must_stop(), /*is_done=*/true)) {
  }
  for (const ClassificationSet& set : classification_sets_) add(classify(set, may_break));
  scores.is_finite = world_.all_reduce(scores.is_finite || !world_.is_root() ? 1 : 0, Reduction::kMin) > 0;
  return scores;
}

}  // namespace throng
