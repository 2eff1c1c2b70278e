#include "diagnostics/kernel_checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/random.hpp"
#include "objective/classes/reference.hpp"
#include "objective/contrastive/trial.hpp"
#include "search/retrieval.hpp"
#include "tower/native/fusion_probe.hpp"

namespace throng {
namespace {

Finding within(std::string check, double error, double bound) {
  Comparisons comparisons(std::move(check));
  comparisons.add("the results", error, bound);
  return comparisons.finding();
}

/// Rows and tiles are longer than a GPU's team of threads, and no multiple of it.
double head_error(std::vector<std::string> keys, const Device& device, Collectives& ranks) {
  keys.insert(keys.begin(), {"data.train=none", "train.batch=12", "train.precision=fp32", "backbone.embedding=200",
                             "head.sample_rate=0.3", "head.tile=192", "head.scale=16", "optimizer.weight_decay=0.05"});
  const Deck deck = parse_deck("", "selftest", keys);
  const HeadTrial trial{.classes = 1501, .lr = 0.002, .has_clear_winners = deck.head.sub_centres > 1};
  return head_error_against_reference(deck, trial, device, ranks);
}

std::vector<Finding> check_head(const Communicator& ranks, const Device& device, bool all_take_bf16) {
  struct Case {
    const char* name;
    std::vector<std::string> keys;
    double bound;
    bool in_bf16 = false;
  };
  const std::vector<Case> cases{
      {"CosFace", {"head.margin=cosface"}, 1e-4},
      {"AdaFace", {"head.margin=adaface", "head.norm_mean=14", "head.norm_std=1"}, 1e-4},
      {"smoothed softmax", {"head.margin=softmax", "head.smoothing=0.1"}, 1e-4},
      {"AdamW", {"optimizer.kind=adamw", "optimizer.eps=1e-4"}, 1e-4},
      {"smoothed sub-centres", {"head.sub_centres=3", "head.smoothing=0.1"}, 1e-4},
      {"fp16", {"train.precision=fp16"}, 4e-3},
      {"bf16, with bf16 state", {"train.precision=bf16", "head.state=bf16"}, 3e-2, true},
      {"bf16, sub-centres", {"train.precision=bf16", "head.sub_centres=3"}, 3e-2, true},
      {"bf16, recomputed tiles", {"train.precision=bf16", "head.recompute=true"}, 3e-2, true}};
  const std::unique_ptr<Collectives> alone = make_collectives(Communicator::self(), device);
  std::vector<Finding> findings;
  for (const Case& one : cases) {
    if (one.in_bf16 && !all_take_bf16) continue;
    findings.push_back(within(fmt::format("head: {}", one.name), head_error(one.keys, device, *alone), one.bound));
  }
  findings.push_back(within("head: ArcFace across ranks",
                            head_error({"head.margin=arcface"}, device, *make_collectives(ranks, device)), 1e-4));
  return findings;
}

/// Two steps, of which a GPU replays the second. A tile has several bands and strips, and no side is a multiple of
/// either.
Finding check_contrastive(std::string check, ObjectiveKind kind, Precision precision, const Communicator& ranks,
                          const Device& device) {
  const Deck deck = contrastive_deck(kind, std::max(1201, 2 * ranks.size() + 1), 150, precision);
  const bool in_tf32 = device.space == Space::kCuda && precision != Precision::kFloat32;
  const double bound = in_tf32 ? 1e-2 : 1e-4;
  const std::unique_ptr<Collectives> collectives = make_collectives(ranks, device);
  ContrastiveTrial trial(deck, ranks, device, *collectives, {.tile = {.images = 310, .texts = 610}});
  Comparisons comparisons(std::move(check));
  for (const int64_t step : {1, 2}) {
    const ContrastiveBatch batch =
        generate_pairs(deck, {.distinct = 101, .pair_cosine = 0.2, .scale = step == 1 ? 10.0 : 100.0, .seed = step});
    trial.load(batch);
    trial.step();
    const ContrastiveErrors errors = trial.errors(batch);
    comparisons.add("the loss", errors.loss, bound);
    comparisons.add("the embeddings' gradient", errors.embeddings, bound);
    comparisons.add("the scale's gradient", errors.log_scale, bound);
    comparisons.add("the bias's gradient", errors.bias, bound);
  }
  return comparisons.finding();
}

/// Small integers, so that every dot product is exact in any order and many tie.
std::vector<float> integer_rows(int64_t count, const char* purpose) {
  std::vector<float> values(count);
  const Random random(1, purpose);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(random.below(i, 19) - 9);
  return values;
}

/// The gallery's rows, best first.
std::vector<int64_t> plain_order(std::span<const float> query, const std::vector<float>& gallery) {
  std::vector<double> scores;
  for (auto row = gallery.begin(); row != gallery.end(); row += std::ssize(query)) {
    scores.push_back(std::inner_product(query.begin(), query.end(), row, 0.0));
  }
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(), [&](int64_t row) { return scores[row]; });
  return order;
}

Finding check_retrieval(const Communicator& ranks, const Device& device) {
  const int64_t rows = 333;
  const int64_t dimensions = 150;
  const std::vector<float> queries = integer_rows(rows * dimensions, "queries");
  const std::vector<float> gallery = integer_rows(rows * dimensions, "gallery");
  std::vector<std::vector<int64_t>> orders(rows);
  for (int64_t row = 0; row < rows; ++row) {
    orders[row] = plain_order(std::span(queries).subspan(row * dimensions, dimensions), gallery);
  }

  int64_t wrong = 0;
  const auto compare_lists = [&](const NeighbourLists& lists) {
    for (int64_t i = 0; i < std::ssize(lists.ids); ++i) {
      wrong += lists.ids[i] != orders[lists.queries.begin + i / lists.length][i % lists.length] ? 1 : 0;
    }
  };
  const std::unique_ptr<Collectives> collectives = make_collectives(ranks, device);
  const Retrieval found =
      retrieve({HostEmbeddings("queries", queries, dimensions), HostEmbeddings("gallery", gallery, dimensions), ranks,
                device, *collectives},
               {.sweep = {.cosine = false}, .matching = Matching::kPaired, .k = 10, .take = compare_lists});
  for (int64_t row = 0; row < rows; ++row) {
    wrong += found.ranks.at(row) != std::ranges::find(orders[row], row) - orders[row].begin() ? 1 : 0;
  }
  return {"retrieval across ranks",
          wrong == 0 ? "" : fmt::format("{} neighbours or ranks differ from a plain search's", wrong)};
}

}  // namespace

std::vector<Finding> check_kernels(const Communicator& ranks, const Device& device, bool all_take_bf16) {
  std::vector<Finding> findings = check_head(ranks, device, all_take_bf16);
  findings.push_back(
      check_contrastive("CLIP's loss across ranks", ObjectiveKind::kClip, Precision::kFloat32, ranks, device));
  findings.push_back(
      check_contrastive("SigLIP's loss across ranks", ObjectiveKind::kSigLip, Precision::kFloat32, ranks, device));
  findings.push_back(
      check_contrastive("CLIP's loss in 16-bit training", ObjectiveKind::kClip, Precision::kFloat16, ranks, device));
  findings.push_back(within("fused BatchNorm: fp32", fused_kernel_error(device, DType::kFloat32), 1e-4));
  if (all_take_bf16) {
    findings.push_back(within("fused BatchNorm: bf16", fused_kernel_error(device, DType::kBFloat16), 0.1));
  }
  findings.push_back(check_retrieval(ranks, device));
  return findings;
}

}  // namespace throng
