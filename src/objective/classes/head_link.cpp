#include "objective/classes/head_link.hpp"

#include <algorithm>
#include <utility>

#include "comm/mpi_collectives.hpp"

namespace throng {
namespace {

Array rows_of_floats(const LinkEnds& ends, int64_t rows) {
  return {ends.device, DType::kFloat32, rows, ends.dimensions};
}

int64_t rows_of_backbone(const LinkEnds& ends) {
  return ends.layout.has_backbone(ends.world.rank()) ? ends.layout.rounds() * ends.layout.rank_rows() : 0;
}

/// Every rank has a backbone and a part of the head.
class SharedLink final : public HeadLink {
 public:
  explicit SharedLink(const LinkEnds& ends)
      : HeadLink(ends),
        all_embeddings_(rows_of_floats(ends, ends.layout.round_rows())),
        all_gradients_(rows_of_floats(ends, ends.layout.round_rows())) {
    for (int rank = 0; rank < ends.layout.ranks(); ++rank) sample_counts_.push_back(ends.layout.samples(rank).size());
  }

  void begin_step(int64_t step, Buffer labels, double loss_scale) override {
    ends_.clock.enter("communication");
    ends_.world.all_gather(labels, host_buffer(batch_labels_), sample_counts_);
    begin_head_step(step, loss_scale);
  }

  void run(const Task& task) override {
    Collectives& ranks = ends_.group;
    ends_.clock.enter("communication");
    ranks.wait(ranks.all_gather(embeddings_.slice(own_rows(task.index)), all_embeddings_));
    ends_.clock.enter("head");
    ends_.head->score(task.index, all_embeddings_, all_gradients_);
    ends_.clock.enter("communication");
    ranks.wait(ranks.reduce_scatter(all_gradients_, gradient_.slice(own_rows(task.index))));
  }

  void synchronise() override { ends_.group.synchronise(); }

 private:
  Array all_embeddings_;
  Array all_gradients_;
  std::vector<int64_t> sample_counts_;
};

/// The head has its own ranks. A backbone rank's wait for them counts as its "head" phase, and their wait for it as
/// "communication".
class SplitLink final : public HeadLink {
 public:
  SplitLink(const LinkEnds& ends, const CollectivesFactory& make)
      : HeadLink(ends),
        between_(make(ends.world, ends.device)),
        between_hosts_(make_mpi_collectives(ends.world)),
        all_embeddings_(rows_of_floats(ends, ends.head != nullptr ? ends.head->shape().rows() : 0)),
        all_gradients_(rows_of_floats(ends, all_embeddings_.rows)) {}

  void begin_step(int64_t step, Buffer labels, double loss_scale) override {
    const Layout& layout = ends_.layout;
    tickets_.clear();
    transfers_.clear();
    enter_waiting();
    if (ends_.head == nullptr) {
      // Not waited for yet: the head is still updating its centres.
      for (int rank = layout.first_head_rank(); rank < layout.ranks(); ++rank) {
        transfers_.push_back({Transfer::Direction::kSend, rank, labels});
      }
      labels_sent_ = between_hosts_->exchange(transfers_);
      return;
    }
    for (int rank = 0; rank < layout.backbone_ranks(); ++rank) {
      transfers_.push_back(
          {Transfer::Direction::kReceive, rank, host_buffer(batch_labels_).slice(layout.samples(rank))});
    }
    between_hosts_->wait(between_hosts_->exchange(transfers_));
    begin_head_step(step, loss_scale);
  }

  void run(const Task& task) override {
    if (task.kind == Task::Kind::kHead) return score(task.index);
    enter_waiting();
    if (task.kind == Task::Kind::kWait) return between_->wait(tickets_.at(task.index));
    // NCCL may block in a launch until the head launches too, which it does only once it has the labels.
    between_hosts_->wait(std::exchange(labels_sent_, {}));
    transfers_.clear();
    for (const Message& message : task.messages) transfers_.push_back(transfer_of(message));
    tickets_.push_back(between_->exchange(transfers_));
    between_->progress();
  }

  void synchronise() override {
    between_->synchronise();
    ends_.group.synchronise();
  }

 private:
  void enter_waiting() { ends_.clock.enter(ends_.head == nullptr ? "head" : "communication"); }

  void score(int64_t round) {
    const Range rows = ends_.layout.head_rows(round);
    ends_.clock.enter("head");
    ends_.head->score(round, all_embeddings_.slice(rows), all_gradients_.slice(rows));
    ends_.group.wait(ends_.group.all_reduce(all_gradients_.slice(rows), Reduction::kSum));
  }

  Transfer transfer_of(const Message& message) const {
    const bool sends = message.from == ends_.world.rank();
    const int peer = sends ? message.to : message.from;
    const bool of_embeddings = message.content == Message::Content::kEmbeddings;
    const Buffer rows =
        ends_.head == nullptr
            ? (of_embeddings ? embeddings_ : gradient_).slice(own_rows(message.round))
            : (of_embeddings ? all_embeddings_ : all_gradients_).slice(ends_.layout.head_rows(message.round, peer));
    return {sends ? Transfer::Direction::kSend : Transfer::Direction::kReceive, peer, rows};
  }

  std::unique_ptr<Collectives> between_;
  std::unique_ptr<Collectives> between_hosts_;
  Array all_embeddings_;
  Array all_gradients_;
  Ticket labels_sent_;
  std::vector<Ticket> tickets_;
  std::vector<Transfer> transfers_;
};

}  // namespace

HeadLink::HeadLink(const LinkEnds& ends)
    : ends_(ends),
      embeddings_(rows_of_floats(ends, rows_of_backbone(ends))),
      gradient_(rows_of_floats(ends, rows_of_backbone(ends))),
      batch_labels_(ends.layout.samples(ends.layout.backbone_ranks() - 1).end),
      head_labels_(ends.layout.rounds() * ends.layout.round_rows(), kNoLabel) {}

void HeadLink::begin_head_step(int64_t step, double loss_scale) {
  const Layout& layout = ends_.layout;
  ends_.clock.enter("head");
  for (int rank = 0; rank < layout.backbone_ranks(); ++rank) {
    int64_t round = 0;
    for (const Range samples : chunks(layout.samples(rank), layout.rank_rows())) {
      std::copy_n(batch_labels_.begin() + samples.begin, samples.size(),
                  head_labels_.begin() + layout.head_rows(round++, rank).begin);
    }
  }
  ends_.head->begin_step(step, head_labels_, loss_scale);
}

std::unique_ptr<HeadLink> make_head_link(const LinkEnds& ends, const CollectivesFactory& make) {
  if (ends.layout.is_split()) return std::make_unique<SplitLink>(ends, make);
  return std::make_unique<SharedLink>(ends);
}

}  // namespace throng
