// Zero-shot classification: a class's vector is the unit mean of its prompts' unit embeddings, and the highest cosine
// wins.
#pragma once

#include <span>
#include <vector>

#include "eval/embed/text_embedder.hpp"
#include "eval/zero_shot/candidates.hpp"
#include "eval/zero_shot/templates.hpp"
#include "search/resident_search.hpp"

namespace throng {

/// How many classes a prediction lists, for top-5 accuracy.
constexpr int64_t kListedClasses = 5;

struct Prediction {
  int64_t candidate = 0;  ///< the best, as an index into the candidates
  double score = 0;       ///< its cosine
  int64_t place = 0;      ///< of the image's own class, from 1 to kListedClasses; 0 if it is lower, or there is none
};

/// Each rank holds the vectors of its share of the classes, and the images pass all ranks in blocks.
class ZeroShotClassifier {
 public:
  /// Embeds the prompts. `images` is how many will be classified in all. `candidates` must outlive it. Collective.
  ZeroShotClassifier(const std::vector<Candidate>& candidates, std::span<const PromptTemplate> templates,
                     TextEmbedder& embedder, int64_t images, const Communicator& ranks, const Device& device);

  /// How many prompts had more tokens than the context holds.
  int64_t cut_prompts() const { return cut_prompts_; }

  /// `embeddings` is [images, dimensions] fp32 on the host, and `labels` is [images]. Each rank brings its own, or
  /// none. Collective.
  std::vector<Prediction> predict(Buffer embeddings, std::span<const int64_t> labels);

 private:
  /// Returns [groups, dimensions].
  std::vector<float> embed_classes(Range groups, std::span<const PromptTemplate> templates, TextEmbedder& embedder);
  Prediction prediction_of(std::span<const kernels::Neighbour> nearest, int64_t label) const;

  const std::vector<Candidate>& candidates_;
  const Communicator& ranks_;
  /// [distinct words][the candidates that have them, ascending] A group has one vector, so its members tie exactly.
  std::vector<std::vector<int64_t>> groups_;
  Range shard_;  ///< this rank's groups
  std::unique_ptr<Collectives> collectives_;
  ResidentPlan plan_;
  ResidentSearch search_;
  int64_t cut_prompts_ = 0;
};

}  // namespace throng
