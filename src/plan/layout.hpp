// Who does what: which ranks hold a backbone, which hold a part of the head, and how a batch is dealt among them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "config/deck.hpp"
#include "core/partition.hpp"

namespace throng {

/// The backbone ranks come first in the world. Each passes its micro-batches through the tower in waves: some go
/// forward, the objective scores them, and they go backward. The objective gets a wave in one or more rounds, each with
/// rows from every backbone rank. All ranks take part in every wave and round, and one whose micro-batches have run out
/// hands over empty rows.
class Layout {
 public:
  /// `nodes` has each rank's node, as any number that is equal for ranks that share one. Refuses what cannot run.
  Layout(const Deck& deck, std::span<const int64_t> nodes);

  int ranks() const { return ranks_; }
  /// Whether the head has ranks of its own.
  bool is_split() const { return backbone_ranks_ < ranks_; }
  int backbone_ranks() const { return backbone_ranks_; }
  int head_ranks() const { return ranks_ - first_head_rank(); }
  int first_head_rank() const { return is_split() ? backbone_ranks_ : 0; }
  bool has_backbone(int rank) const { return rank < backbone_ranks_; }
  bool has_head(int rank) const { return rank >= first_head_rank(); }

  int64_t micro_batch() const { return micro_batch_; }
  /// Whether BatchNorm ignores the micro-batch's statistics, so that a small one does no harm.
  bool has_frozen_norms() const { return has_frozen_norms_; }
  /// A backbone rank's micro-batches, numbered within the global batch.
  Range micro_batches(int rank) const { return deal_[rank]; }
  /// The same, as positions in the global batch.
  Range samples(int rank) const { return {deal_[rank].begin * micro_batch_, deal_[rank].end * micro_batch_}; }
  bool is_even() const { return deal_.total() % deal_.parts() == 0; }
  int64_t most_micro_batches() const { return deal_.largest(); }
  /// Micro-batches whose activations a rank holds at once.
  int64_t wave() const { return wave_; }
  /// The micro-batches of each wave, as a rank counts its own from 0.
  std::vector<Range> waves() const { return chunks({0, deal_.largest()}, wave_); }
  /// Whether the objective needs all embeddings before it gives any gradient. The micro-batches after the first wave
  /// then go forward twice: once for their embeddings, and once for their backward pass.
  bool scores_whole_batch() const { return scores_whole_batch_; }
  int64_t most_repeated_micro_batches() const { return scores_whole_batch_ ? deal_.largest() - wave_ : 0; }
  /// Whether the gradients may start their all-reduce during the backward pass of a rank's `micro`-th micro-batch. It
  /// must be the rank's last, and an objective on the same ranks must have no wave left to communicate for.
  bool may_reduce_during(int rank, int64_t micro) const {
    return micro + 1 == deal_[rank].size() && (is_split() || micro / wave_ + 1 == rounds());
  }

  /// The head works on a whole wave at once where it shares the ranks, and otherwise on one micro-batch of each rank.
  int64_t micro_batches_per_round() const { return is_split() ? 1 : wave_; }
  int64_t rounds() const { return ceil_div(deal_.largest(), micro_batches_per_round()); }
  /// The embeddings that one backbone rank hands the head in a round, and that all of them do.
  int64_t rank_rows() const { return micro_batches_per_round() * micro_batch_; }
  int64_t round_rows() const { return rank_rows() * backbone_ranks_; }
  /// The rows that a rank has for its embeddings in a step, the empty ones included.
  int64_t embedding_rows(int rank) const { return has_backbone(rank) ? rounds() * rank_rows() : 0; }

  /// The head orders a step's rows by round, and within a round by rank.
  Range head_rows(int64_t round) const { return Range{0, round_rows()}.shifted(round * round_rows()); }
  Range head_rows(int64_t round, int rank) const {
    return Range{0, rank_rows()}.shifted(round * round_rows() + rank * rank_rows());
  }

 private:
  int ranks_;
  int backbone_ranks_;
  int64_t micro_batch_;
  Partition deal_;  ///< of the global batch's micro-batches among the backbone ranks
  int64_t wave_;
  bool has_frozen_norms_;
  bool scores_whole_batch_;
};

/// The nodes of `ranks` ranks that fill one node after another.
std::vector<int64_t> nodes_of_ranks(int64_t ranks, int64_t ranks_per_node);

}  // namespace throng
