// The layout in which every rank has both a tower and a part of the head. A wave is one round.
#include "objective/classes/classes_objective.hpp"

namespace throng {
namespace {

class OnAllRanks final : public ClassesObjective {
 public:
  explicit OnAllRanks(const ObjectiveSetup& setup) : ClassesObjective(setup) {
    for (int rank = 0; rank < layout_.ranks(); ++rank) sample_counts_.push_back(layout_.samples(rank).size());
  }

  void begin_step(const Batch& batch) override {
    setup_.clock.enter("communication");
    setup_.world.all_gather(batch[kLabel], host_buffer(batch_labels_), sample_counts_);
    begin_head_step();
  }

  void score(Range wave) override {
    const int64_t round = wave.begin / layout_.wave();
    Collectives& ranks = setup_.group;
    setup_.clock.enter("communication");
    ranks.wait(ranks.all_gather(setup_.embeddings.slice(own_rows(round)), gathered_embeddings_));
    setup_.clock.enter("head");
    head_->score(round, gathered_embeddings_, gathered_gradients_);
    setup_.clock.enter("communication");
    ranks.wait(ranks.reduce_scatter(gathered_gradients_, setup_.gradients.slice(own_rows(round))));
  }

 private:
  std::vector<int64_t> sample_counts_;  ///< [ranks]
};

}  // namespace

std::unique_ptr<Objective> make_classes_on_all_ranks(const ObjectiveSetup& setup) {
  return std::make_unique<OnAllRanks>(setup);
}

}  // namespace throng
