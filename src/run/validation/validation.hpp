// Scoring the deck's validation sets between steps.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "data/training_set.hpp"
#include "eval/pairs/pair_set.hpp"
#include "run/validation/caption_set.hpp"
#include "run/validation/scored_sets.hpp"
#include "run/validation/search_set.hpp"
#include "search/embeddings.hpp"
#include "train/trainer.hpp"

namespace throng {

struct ValidationScores {
  nlohmann::json sets;    ///< each set's metrics by its name; whole on rank 0
  bool is_finite = true;  ///< whether all embeddings were
};

/// The backbone ranks embed, and the head's ranks count classes. Every call is collective over the world.
class Validation {
 public:
  /// Refuses a set that is missing or unreadable.
  Validation(const Deck& deck, const TrainingSet& training_set, Trainer& trainer, const Communicator& world,
             const Device& device, IoQueue& io);

  /// scored_sets(), with the scores that each pair set has enough pairs for. For rank 0, and not collective.
  std::vector<ScoredSet> sets() const;

  /// Changes nothing in the run. Every rank asks its `must_stop` between batches, and if one says so, all return
  /// nothing.
  std::optional<ValidationScores> score(const std::function<bool()>& must_stop);

 private:
  struct ClassificationSet {
    DatasetInfo dataset;
    std::vector<int64_t> trained_labels;  ///< [its classes]: each one's label in the training set
  };

  void open_pair_sets();
  void open_search_sets();
  void open_caption_sets();
  ClassificationSet open_classification_set(const std::string& folder, const TrainingSet& training_set) const;
  std::optional<ImageEmbedder> embedder(bool flip) const;
  /// Nothing if an embedding is not finite.
  std::optional<HostEmbeddings> embed(const SearchSide& side, ImageEmbedder& images, const BreakPoint& may_break) const;
  nlohmann::json search(const std::vector<SearchSide>& sides, const BreakPoint& may_break) const;
  nlohmann::json classify(const ClassificationSet& set, const BreakPoint& may_break) const;
  ValidationScores score_sets(const std::function<bool()>& must_stop) const;

  const Deck& deck_;
  Trainer& trainer_;
  const Communicator& world_;
  Device device_;
  IoQueue& io_;
  std::vector<PairSet> pair_sets_;                    ///< on the backbone's ranks
  std::vector<std::vector<SearchSide>> search_sets_;  ///< see SearchSet::sides
  std::vector<CaptionSet> caption_sets_;              ///< on the backbone's ranks
  std::vector<ClassificationSet> classification_sets_;
};

}  // namespace throng
