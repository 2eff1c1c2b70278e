// The objective that learns from a teacher: the head's loss, if the deck has a head, plus distil.weight times the
// feature loss. Under AdaDistill the head also gets the teacher's embeddings, which its centres follow.
//
// The teacher runs on the backbone's ranks, before the student. So does the feature loss, which needs no other sample.
#pragma once

#include <memory>
#include <optional>

#include "objective/distil/teacher.hpp"
#include "objective/distil/width_map.hpp"
#include "objective/objective.hpp"

namespace throng {

/// `head` is null for the feature loss alone. The spec can make() one objective only, since that takes the teacher's
/// weights.
std::shared_ptr<const ObjectiveSpec> distil_spec(const Deck& deck, TeacherSpec teacher,
                                                 std::shared_ptr<const ObjectiveSpec> head);

class DistilObjective final : public Objective {
 public:
  DistilObjective(const ObjectiveSetup& setup, const TeacherSpec& teacher, const ObjectiveSpec* head);

  void begin_step(const Batch& batch) override;
  bool is_usual_step() const override { return !head_ || head_->is_usual_step(); }
  void before_forward() override;
  void embeddings_ready(int64_t micro) override;
  void score(Range wave) override;
  void wait_for_gradient(int64_t micro) override;
  void finish_transfers() override;
  std::vector<double> report() const override;
  void update() override;
  bool is_finite() const override { return !head_ || head_->is_finite(); }
  void save(CheckpointWriter& writer) const override;
  void restore(const CheckpointReader& checkpoint) override;
  ClassRows* class_rows() override { return head_ ? head_->class_rows() : nullptr; }
  std::vector<float> count_better_classes(Buffer embeddings, std::span<const int64_t> labels) override {
    return head_->count_better_classes(embeddings, labels);
  }

 private:
  Range rows_of(int64_t micro) const {
    return Range{0, setup_.layout.micro_batch()}.shifted(micro * setup_.layout.micro_batch());
  }
  /// [samples, dimensions] fp32: the teacher's unit embeddings, in the student's width.
  Buffer targets() const { return map_ ? Buffer(mapped_) : teacher_->embeddings(); }

  ObjectiveSetup setup_;
  std::vector<int64_t> map_shape_;  ///< empty if the widths are equal
  size_t head_numbers_;             ///< how many the head reports
  // These are empty on a rank without a tower.
  std::optional<Teacher> teacher_;
  std::optional<WidthMap> map_;
  Array mapped_;         ///< [samples, dimensions] fp32; only with a map
  Array units_;          ///< [samples, dimensions] fp32: the student's embeddings at unit length
  Array losses_;         ///< [samples] fp32: each one's feature loss
  Array staged_losses_;  ///< the same, on the host
  Array joined_;  ///< [embedding_rows, 2 x dimensions] fp32: for AdaDistill's head, the embeddings and the targets

  std::unique_ptr<Objective> head_;
};

}  // namespace throng
