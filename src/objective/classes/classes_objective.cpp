#include "objective/classes/classes_objective.hpp"

#include <algorithm>

#include "objective/classes/head_checkpoint.hpp"

namespace throng {

ClassesObjective::ClassesObjective(const ObjectiveSetup& setup)
    : setup_(setup),
      layout_(setup.layout),
      shape_(head_shape(setup.deck, layout_, setup.classes, setup.world.rank(), setup.device.space)),
      batch_labels_(setup.deck.train.batch),
      gathered_embeddings_(setup.device, DType::kFloat32, gathered_rows(layout_, setup.world.rank()),
                           shape_.sent_columns()),
      gathered_gradients_(setup.device, DType::kFloat32, gathered_embeddings_.rows, shape_.dimensions) {
  if (layout_.has_head(setup.world.rank())) head_.emplace(setup.deck, shape_, setup.device, setup.group, setup.inputs);
  rows_.emplace(setup.deck, shape_, head_ ? &*head_ : nullptr, setup.world);
}

void ClassesObjective::begin_head_step() {
  setup_.clock.enter("head");
  // The batch is ordered by rank, and the head's rows by round first.
  std::vector<int64_t> labels(shape_.rows(), kNoLabel);
  for (int rank = 0; rank < layout_.backbone_ranks(); ++rank) {
    int64_t round = 0;
    for (const Range samples : chunks(layout_.samples(rank), layout_.rank_rows())) {
      std::copy_n(batch_labels_.begin() + samples.begin, samples.size(),
                  labels.begin() + layout_.head_rows(round++, rank).begin);
    }
  }
  head_->begin_step(labels);
}

std::vector<double> ClassesObjective::report() const {
  if (!head_) return {};
  const HeadReport means = head_->report();
  return {means.loss, means.embedding_norm, means.target_cosine};
}

void ClassesObjective::update() {
  if (head_) head_->update();
}

bool ClassesObjective::is_finite() const {
  if (!head_) return true;
  const Array is_blown(setup_.device, DType::kInt32, 1);
  kernels::flag_blown_centres(head_->store().centres(), is_blown);
  return to_vector<int32_t>(is_blown)[0] == 0;
}

void ClassesObjective::save(CheckpointWriter& writer) const { save_head(writer, shape_, head_ ? &*head_ : nullptr); }

std::vector<float> ClassesObjective::count_better_classes(Buffer embeddings, std::span<const int64_t> labels) {
  if (!head_) return {};
  std::vector<float> counts;
  for (const Range rows : chunks({0, embeddings.rows}, shape_.round_rows)) {
    std::ranges::copy(head_->count_better_classes(embeddings.slice(rows), labels.subspan(rows.begin, rows.size())),
                      std::back_inserter(counts));
  }
  return counts;
}

}  // namespace throng
