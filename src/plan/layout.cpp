#include "plan/layout.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"

namespace throng {
namespace {

int ranks_on_head_nodes(const Deck& deck, std::span<const int64_t> nodes) {
  const std::set<int64_t> all(nodes.begin(), nodes.end());
  if (deck.layout.head_nodes >= std::ssize(all)) {
    deck.refuse("layout.head_nodes",
                fmt::format("leaves no node for the backbone, since the job has {}. Ask for more nodes, or use "
                            "layout.head_ranks to divide one.",
                            all.size()));
  }
  std::set<int64_t> last;
  for (auto node = nodes.rbegin(); std::ssize(last) < deck.layout.head_nodes; ++node) last.insert(*node);
  const auto is_backbone = [&](int64_t node) { return !last.contains(node); };
  if (!std::ranges::is_partitioned(nodes, is_backbone)) {
    deck.refuse("layout.head_nodes",
                "needs the ranks numbered node by node. Launch with `srun --distribution=block` or `mpirun --map-by "
                "slot`.");
  }
  return static_cast<int>(std::ssize(nodes) - std::ranges::count_if(nodes, is_backbone));
}

int count_backbone_ranks(const Deck& deck, std::span<const int64_t> nodes) {
  const int ranks = static_cast<int>(nodes.size());
  if (deck.layout.head_nodes > 0) return ranks - ranks_on_head_nodes(deck, nodes);
  if (deck.layout.head_ranks >= ranks) {
    deck.refuse("layout.head_ranks", fmt::format("leaves no rank for the backbone, since the job has {}. Start more "
                                                 "ranks, or lower it.",
                                                 ranks));
  }
  return ranks - static_cast<int>(deck.layout.head_ranks);
}

[[noreturn]] void refuse_idle_ranks(const Deck& deck, int ranks) {
  const int64_t batch = deck.train.batch;
  const int64_t micro_batches = batch / deck.train.micro_batch;
  std::string cure = fmt::format(
      "Raise train.batch to {} with a learning rate to suit (docs/large-batches.md; inputs/webface42m_large.toml "
      "serves "
      "64 to 1,024 GPUs), or start at most {}.",
      ranks * deck.train.micro_batch, micro_batches);
  int64_t serving = batch / ranks;
  while (serving >= 2 && batch % serving != 0) --serving;
  if (serving >= 2)
    cure += fmt::format(" Or train.micro_batch = {} would serve.{}", serving,
                        batch_norm_caveat(serving, deck.backbone.freeze_norm_stats));
  deck.refuse("train.micro_batch",
              fmt::format("cuts train.batch = {} into {} for {} backbone ranks, so some would have none. {}", batch,
                          micro_batches, ranks, cure));
}

/// Synchronised BatchNorm takes a rank's whole share at once.
int64_t micro_batch_of(const Deck& deck, int ranks) {
  if (!deck.backbone.sync_batch_norm) return deck.train.micro_batch;
  if (deck.train.batch % ranks != 0) {
    deck.refuse("backbone.sync_batch_norm",
                fmt::format("needs one even wave, and train.batch = {} does not divide among {} "
                            "backbone ranks. Change either, or turn it off.",
                            deck.train.batch, ranks));
  }
  return deck.train.batch / ranks;
}

}  // namespace

Layout::Layout(const Deck& deck, std::span<const int64_t> nodes)
    : ranks_(static_cast<int>(nodes.size())),
      backbone_ranks_(count_backbone_ranks(deck, nodes)),
      micro_batch_(micro_batch_of(deck, backbone_ranks_)),
      deal_(deck.train.batch / micro_batch_, backbone_ranks_),
      wave_(std::min(deck.layout.wave > 0 ? deck.layout.wave : (is_split() ? 2 : 1), deal_.largest())),
      has_frozen_norms_(deck.backbone.freeze_norm_stats),
      scores_whole_batch_(deck.is_contrastive()) {
  if (deal_.total() < backbone_ranks_) refuse_idle_ranks(deck, backbone_ranks_);
}

std::vector<int64_t> nodes_of_ranks(int64_t ranks, int64_t ranks_per_node) {
  std::vector<int64_t> nodes(ranks);
  for (int64_t rank = 0; rank < ranks; ++rank) nodes[rank] = rank / ranks_per_node;
  return nodes;
}

}  // namespace throng
