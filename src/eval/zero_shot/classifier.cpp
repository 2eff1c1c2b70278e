#include "eval/zero_shot/classifier.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "comm/collectives.hpp"
#include "core/log.hpp"
#include "eval/embed/caption_embedding.hpp"
#include "eval/embed/image_embedder.hpp"
#include "search/sweep.hpp"

namespace throng {
namespace {

std::vector<std::vector<int64_t>> group_by_words(const std::vector<Candidate>& candidates,
                                                 const TextEmbedder& embedder) {
  std::vector<std::vector<int64_t>> groups;
  std::map<std::vector<int32_t>, size_t> group_of_tokens;
  for (int64_t index = 0; index < std::ssize(candidates); ++index) {
    const auto [entry, is_new] = group_of_tokens.emplace(embedder.tokenise(candidates[index].words).ids, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(index);
  }
  const auto shared = std::ranges::find_if(groups, [](const std::vector<int64_t>& group) { return group.size() > 1; });
  if (shared != groups.end()) {
    log_warning("{} classes have the words of an earlier one, and so never come first: {} and {} are both {}.",
                candidates.size() - groups.size(), in_quotes(candidates[(*shared)[0]].name),
                in_quotes(candidates[(*shared)[1]].name), in_quotes(candidates[shared->front()].words));
  }
  return groups;
}

/// The fastest plan that fits, or else the smallest. Collective.
ResidentPlan choose_plan(int64_t images, int64_t classes, int64_t dimensions, const Communicator& ranks,
                         const Device& device) {
  const int64_t host_room = spare_bytes(ranks, Device{}, 0);
  const int64_t gpu_room = device.space == Space::kCuda ? spare_bytes(ranks, device, 0) : 0;
  const std::vector<ResidentPlan> choices =
      ResidentPlan::choices(images, classes, dimensions, DType::kFloat32, kListedClasses, ranks.size(), device.space);
  for (const ResidentPlan& plan : choices) {
    const SearchMemory memory = plan.memory(device.space);
    if (memory.host_bytes <= host_room && memory.gpu_bytes <= gpu_room) return plan;
  }
  return choices.back();
}

}  // namespace

ZeroShotClassifier::ZeroShotClassifier(const std::vector<Candidate>& candidates,
                                       std::span<const PromptTemplate> templates, TextEmbedder& embedder,
                                       int64_t images, const Communicator& ranks, const Device& device)
    : candidates_(candidates),
      ranks_(ranks),
      groups_(group_by_words(candidates, embedder)),
      shard_(Partition(std::ssize(groups_), ranks.size())[ranks.rank()]),
      collectives_(make_collectives(ranks, device)),
      plan_(choose_plan(images, std::ssize(groups_), embedder.dimensions(), ranks, device)),
      search_(plan_, ranks, device, *collectives_) {
  std::vector<float> vectors;
  ranks.agree([&] { vectors = embed_classes(shard_, templates, embedder); });
  cut_prompts_ = ranks.all_reduce(cut_prompts_, Reduction::kSum);
  warn_of_cut_captions(cut_prompts_, std::ssize(groups_) * std::ssize(templates), "prompts", embedder.context());
  std::vector<int64_t> order(shard_.size());
  std::iota(order.begin(), order.end(), 0);
  search_.set_shard(host_buffer(vectors, embedder.dimensions()), shard_.begin, std::move(order));
}

std::vector<float> ZeroShotClassifier::embed_classes(Range groups, std::span<const PromptTemplate> templates,
                                                     TextEmbedder& embedder) {
  const int64_t dimensions = embedder.dimensions();
  const auto words_of = [&](int64_t place) -> const std::string& {
    return candidates_[groups_[groups.begin + place].front()].words;
  };
  std::vector<float> sums(groups.size() * dimensions);
  // Prompts are numbered template by template, so that those of a batch are of about one length.
  const Chunks batches(std::ssize(templates) * groups.size(), embedder.batch());
  Progress progress(ranks_.size() > 1 ? "Embedding prompts, on rank 0" : "Embedding prompts",
                    std::ssize(templates) * groups.size());
  for (int64_t batch = 0; batch < batches.count(); ++batch) {
    const Range numbers = batches[batch];
    std::vector<TokenisedCaption> prompts;
    for (int64_t number = numbers.begin; number < numbers.end; ++number) {
      prompts.push_back(embedder.tokenise(templates[number / groups.size()].filled(words_of(number % groups.size()))));
      cut_prompts_ += prompts.back().was_cut ? 1 : 0;
    }
    const std::vector<float> embeddings = embedder.embed(prompts);
    for (int64_t i = 0; i < numbers.size(); ++i) {
      float* sum = &sums[(numbers.begin + i) % groups.size() * dimensions];
      std::transform(sum, sum + dimensions, &embeddings[i * dimensions], sum, std::plus<>());
    }
    progress.update(numbers.end);
  }
  for (int64_t place = 0; place < groups.size(); ++place) {
    const std::span<float> sum = std::span(sums).subspan(place * dimensions, dimensions);
    require_direction(sum, "the class " + in_quotes(words_of(place)));
    normalise(sum);
  }
  return sums;
}

std::vector<Prediction> ZeroShotClassifier::predict(Buffer embeddings, std::span<const int64_t> labels) {
  std::vector<Prediction> predictions;
  const int64_t most = ranks_.all_reduce(embeddings.rows, Reduction::kMax);
  for (const Range turn : chunks({0, most}, plan_.share_rows())) {
    const Range mine{std::min(turn.begin, embeddings.rows), std::min(turn.end, embeddings.rows)};
    const std::vector<kernels::Neighbour> lists = search_.find(embeddings.slice(mine), {0, shard_.size()});
    for (int64_t i = 0; i < mine.size(); ++i) {
      predictions.push_back(
          prediction_of(std::span(lists).subspan(i * kListedClasses, kListedClasses), labels[mine.begin + i]));
    }
  }
  return predictions;
}

Prediction ZeroShotClassifier::prediction_of(std::span<const kernels::Neighbour> nearest, int64_t label) const {
  Prediction prediction{groups_[nearest[0].row()].front(), nearest[0].score};
  int64_t place = 0;
  for (const kernels::Neighbour& group : nearest) {
    if (label < 0 || group.key == kernels::Neighbour::kNobody) break;
    for (const int64_t candidate : groups_[group.row()]) {
      if (++place > kListedClasses) return prediction;
      if (candidates_[candidate].label == label) prediction.place = place;
    }
  }
  return prediction;
}

}  // namespace throng
