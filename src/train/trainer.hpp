// One rank's part of a model in training, and the training step.
#pragma once

#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "data/load/loader.hpp"
#include "objective/classes/head_link.hpp"
#include "tower/replica.hpp"
#include "train/loss_scale.hpp"

namespace throng {

struct Requests {
  bool checkpoint = false;
  bool stop = false;  ///< implies a checkpoint; the job then exits with status 75
};

/// Equal on all ranks.
struct StepStatus {
  HeadReport head;
  double gradient_norm = 0;  ///< the backbone's, before clipping
  double loss_scale = 1;
  bool skipped = false;
  Requests requests;
};

/// Every call is collective over the world.
class Trainer {
 public:
  Trainer(const Deck& deck, const Layout& layout, int64_t classes, const Communicator& world, const Device& device,
          const CollectivesFactory& make = make_collectives);

  /// `batch` is this rank's share, and empty on a head rank. `wishes` is asked once, as late as possible. A step whose
  /// loss or gradient is not finite changes nothing but the loss scale.
  StepStatus step(int64_t step, const Batch& batch, double lr, const std::function<Requests()>& wishes);

  /// Steps in a row that were skipped although the loss scale was not to blame.
  int64_t failed_steps() const { return failed_steps_; }

  /// Waits for the device, as before a checkpoint.
  void synchronise() { link_->synchronise(); }
  /// Adds the state to `writer`, which must copy or write it before the next step.
  void save(CheckpointWriter& writer, nlohmann::json& header) const;
  void restore(const CheckpointReader& checkpoint);

  PhaseClock& clock() { return clock_; }
  /// This rank's group: the backbone's ranks, or the head's own.
  const Communicator& group() const { return group_; }
  Collectives& collectives() { return *collectives_; }
  /// Null where this rank has none.
  Replica* replica() { return replica_ ? &*replica_ : nullptr; }
  ShardedHead* head() { return head_ ? &*head_ : nullptr; }

 private:
  void run(const Task& task, const Buffer& images);
  StepStatus agree_on_status(const std::function<Requests()>& wishes);

  Deck deck_;
  Layout layout_;
  const Communicator& world_;
  HeadShape head_shape_;
  std::vector<Task> schedule_;
  PhaseClock clock_;
  Communicator group_;
  std::unique_ptr<Collectives> collectives_;
  std::optional<Replica> replica_;
  std::optional<ShardedHead> head_;
  std::unique_ptr<HeadLink> link_;
  Array device_images_;  ///< empty on a CPU, which reads the loader's
  Array squared_norm_;
  Array staged_squared_norm_;
  LossScale loss_scale_;
  int64_t failed_steps_ = 0;
};

}  // namespace throng
