// How embeddings reach the head and their gradients come back: on the same ranks, or between two groups.
#pragma once

#include <functional>
#include <memory>

#include "comm/collectives.hpp"
#include "device/array.hpp"
#include "device/phase_clock.hpp"
#include "objective/classes/hand_over.hpp"
#include "objective/classes/sharded_head.hpp"

namespace throng {

using CollectivesFactory = std::function<std::unique_ptr<Collectives>(const Communicator&, const Device&)>;

/// What a link works with. All of it outlives the link.
struct LinkEnds {
  const Layout& layout;
  const Communicator& world;
  Device device;
  int64_t dimensions;
  Collectives& group;  ///< this rank's: the backbone's, the head's, or both in one
  ShardedHead* head;   ///< null on a rank without a part of it
  PhaseClock& clock;
};

class HeadLink {
 public:
  virtual ~HeadLink() = default;

  /// `labels` are this rank's, on the host; a rank without a backbone has none.
  virtual void begin_step(int64_t step, Buffer labels, double loss_scale) = 0;
  /// Any task but a forward or a backward.
  virtual void run(const Task& task) = 0;
  /// Blocks until the device has done all that the link has queued.
  virtual void synchronise() = 0;

  /// Where this rank's `micro`-th forward writes, and what its backward reads.
  Buffer embeddings(int64_t micro) const { return embeddings_.slice(micro_rows(micro)); }
  Buffer gradient(int64_t micro) const { return gradient_.slice(micro_rows(micro)); }

 protected:
  explicit HeadLink(const LinkEnds& ends);

  /// This backbone rank's rows of a round.
  Range own_rows(int64_t round) const {
    return Range{0, ends_.layout.rank_rows()}.shifted(round * ends_.layout.rank_rows());
  }
  /// Starts the head's step, with the labels of batch_labels_ put in the head's order.
  void begin_head_step(int64_t step, double loss_scale);

  LinkEnds ends_;
  Array embeddings_;
  Array gradient_;
  std::vector<int64_t> batch_labels_;  ///< by position in the global batch

 private:
  Range micro_rows(int64_t micro) const {
    return Range{0, ends_.layout.micro_batch()}.shifted(micro * ends_.layout.micro_batch());
  }

  std::vector<int64_t> head_labels_;
};

/// Collective over the world.
std::unique_ptr<HeadLink> make_head_link(const LinkEnds& ends, const CollectivesFactory& make);

}  // namespace throng
