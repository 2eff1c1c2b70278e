// The layout in which the head has ranks of its own. A round is one micro-batch of each backbone rank, so the head
// scores one while the next goes forward. hand_over.hpp says which messages travel together.
//
// A backbone rank's wait for the head is timed as its "head" phase, and the head's wait for it as "communication".
#include <algorithm>
#include <map>
#include <utility>

#include "comm/mpi_collectives.hpp"
#include "core/launches.hpp"
#include "objective/classes/classes_objective.hpp"
#include "objective/classes/hand_over.hpp"

namespace throng {
namespace {

class OnOwnRanks final : public ClassesObjective {
 public:
  explicit OnOwnRanks(const ObjectiveSetup& setup)
      : ClassesObjective(setup),
        between_devices_(setup.make_collectives(setup.world, setup.device)),
        between_hosts_(make_mpi_collectives(setup.world)) {}

  void begin_step(const Batch& batch) override {
    begin_waiting();
    std::vector<Transfer> labels;
    if (!head_) {
      for (int rank = layout_.first_head_rank(); rank < layout_.ranks(); ++rank) {
        labels.push_back({Transfer::Direction::kSend, rank, batch[kLabel]});
      }
      labels_sent_ = between_hosts_->exchange(labels);  // not waited for yet: the head is still updating its centres
      return;
    }
    for (int rank = 0; rank < layout_.backbone_ranks(); ++rank) {
      labels.push_back({Transfer::Direction::kReceive, rank, host_buffer(batch_labels_).slice(layout_.samples(rank))});
    }
    between_hosts_->wait(between_hosts_->exchange(labels));
    begin_head_step();
  }

  void embeddings_ready(int64_t micro) override { start_hand_over(layout_.waves()[micro / layout_.wave()], micro); }

  void score(Range wave) override {
    if (!head_) {
      // This rank has sent all that it has of the wave, and has yet to ask for the last gradient.
      start_hand_over(wave, std::min(wave.end, layout_.micro_batches(setup_.world.rank()).size()));
      return;
    }
    for (int64_t round = wave.begin; round < wave.end; ++round) {
      between_devices_->wait(start_hand_over(wave, round));
      const Range rows = layout_.head_rows(round);
      setup_.clock.enter("head");
      head_->score(round, gathered_embeddings_.slice(rows), gathered_gradients_.slice(rows));
      setup_.group.wait(setup_.group.all_reduce(gathered_gradients_.slice(rows), Reduction::kSum));
    }
    start_hand_over(wave, wave.end);
  }

  void wait_for_gradient(int64_t micro) override {
    begin_waiting();
    between_devices_->wait(carries_gradient_.at(micro));
  }

  void finish_transfers() override {
    for (const Ticket ticket : std::exchange(started_, {})) between_devices_->wait(ticket);
  }

 private:
  void begin_waiting() { setup_.clock.enter(head_ ? "communication" : "head"); }

  Ticket start_hand_over(Range wave, int64_t round) {
    std::vector<Transfer> transfers;
    for (const Message& message : hand_over(layout_, setup_.world.rank(), wave, round))
      transfers.push_back(transfer_of(message));
    if (transfers.empty()) return {};
    begin_waiting();
    // NCCL may block in a launch until the head launches too, which it does only once it has the labels.
    outside_graphs([this] { between_hosts_->wait(std::exchange(labels_sent_, {})); });
    started_.push_back(between_devices_->exchange(transfers));
    between_devices_->progress();
    if (round > wave.begin) carries_gradient_[round - 1] = started_.back();
    return started_.back();
  }

  Transfer transfer_of(const Message& message) const {
    const bool sends = message.from == setup_.world.rank();
    const int peer = sends ? message.to : message.from;
    const bool of_embeddings = message.content == Message::Content::kEmbeddings;
    const Buffer rows =
        head_
            ? (of_embeddings ? gathered_embeddings_ : gathered_gradients_).slice(layout_.head_rows(message.round, peer))
            : (of_embeddings ? setup_.embeddings : setup_.gradients).slice(own_rows(message.round));
    return {sends ? Transfer::Direction::kSend : Transfer::Direction::kReceive, peer, rows};
  }

  std::unique_ptr<Collectives> between_devices_;  ///< carries embeddings and gradients
  std::unique_ptr<Collectives> between_hosts_;    ///< carries labels
  Ticket labels_sent_;
  std::vector<Ticket> started_;                 ///< this step's hand-overs
  std::map<int64_t, Ticket> carries_gradient_;  ///< by round: the hand-over that has its gradient
};

}  // namespace

std::unique_ptr<Objective> make_classes_on_own_ranks(const ObjectiveSetup& setup) {
  return std::make_unique<OnOwnRanks>(setup);
}

}  // namespace throng
