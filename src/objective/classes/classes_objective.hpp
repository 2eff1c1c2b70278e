// The objective that classifies: a softmax, usually with a margin, over a centre for each class. ShardedHead computes
// it.
#pragma once

#include <optional>

#include "objective/classes/head_rows.hpp"
#include "objective/classes/sharded_head.hpp"
#include "objective/objective.hpp"

namespace throng {

std::shared_ptr<const ObjectiveSpec> classes_spec(const Deck& deck);

/// What the two layouts have in common. They differ in how labels and embeddings reach the head and how gradients come
/// back, which on_all_ranks.cpp and on_own_ranks.cpp add.
class ClassesObjective : public Objective {
 public:
  explicit ClassesObjective(const ObjectiveSetup& setup);

  bool is_usual_step() const override { return !head_ || !head_->is_lopsided(); }
  std::vector<double> report() const override;
  void update() override;
  bool is_finite() const override;
  void save(CheckpointWriter& writer) const override;
  ClassRows* class_rows() override { return &*rows_; }
  std::vector<float> count_better_classes(Buffer embeddings, std::span<const int64_t> labels) override;

 protected:
  /// Where a round lies in this backbone rank's own embeddings and gradients.
  Range own_rows(int64_t round) const { return Range{0, layout_.rank_rows()}.shifted(round * layout_.rank_rows()); }
  /// Samples the step's classes, once batch_labels_ is filled.
  void begin_head_step();

  ObjectiveSetup setup_;
  const Layout& layout_;
  HeadShape shape_;
  std::optional<ShardedHead> head_;    ///< on the head's ranks
  std::optional<HeadRows> rows_;       ///< on all ranks
  std::vector<int64_t> batch_labels_;  ///< [global batch]
  Array gathered_embeddings_;          ///< [gathered_rows(), sent_columns()] fp32: all backbone ranks'
  Array gathered_gradients_;           ///< [gathered_rows(), dimensions] fp32
};

/// A head on all ranks holds one round of embeddings at a time. One on its own ranks holds the whole step's, since the
/// next round arrives while the last one's gradients are still leaving.
inline int64_t gathered_rows(const Layout& layout, int rank) {
  return layout.has_head(rank) ? layout.round_rows() * (layout.is_split() ? layout.rounds() : 1) : 0;
}

std::unique_ptr<Objective> make_classes_on_all_ranks(const ObjectiveSetup& setup);
std::unique_ptr<Objective> make_classes_on_own_ranks(const ObjectiveSetup& setup);

}  // namespace throng
