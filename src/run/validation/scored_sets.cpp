#include "run/validation/scored_sets.hpp"

#include "eval/pairs/pair_set.hpp"
#include "eval/retrieval/retrieval_metrics.hpp"

namespace throng {

std::vector<ScoredSet> scored_sets(const ValidationSettings& settings) {
  std::vector<std::string> of_a_search;
  of_a_search.reserve(kPublishedRanks.size());
  for (const int64_t k : kPublishedRanks) of_a_search.push_back("R@" + std::to_string(k));
  of_a_search.insert(of_a_search.end(), {"mAP", "MAP@R", "R-precision", "MRR"});

  std::vector<std::string> paths;
  std::vector<ScoredSet> sets;
  const auto add = [&](const std::vector<std::string>& these, const std::vector<std::string>& metrics,
                       size_t logged = 1) {
    paths.insert(paths.end(), these.begin(), these.end());
    sets.resize(paths.size(), {.metrics = metrics, .logged = logged});
  };
  add(settings.pairs, {"accuracy", "auc"});
  add(settings.retrieval, of_a_search);
  add(settings.queries, of_a_search);
  add(settings.captions,
      {"image_to_text_R@1", "text_to_image_R@1", "image_to_text_R@5", "text_to_image_R@5", "image_to_text_R@10",
       "text_to_image_R@10"},
      /*logged=*/2);
  add(settings.classification, {"top-1", "top-5"});
  const std::vector<std::string> names = set_names(paths);
  for (size_t i = 0; i < sets.size(); ++i) sets[i].name = names[i];
  return sets;
}

}  // namespace throng
