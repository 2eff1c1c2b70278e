// One rank's class centres with their optimiser's state.
#pragma once

#include <cstdint>

#include "config/deck.hpp"
#include "device/step_inputs.hpp"
#include "kernels/head/centres.hpp"
#include "objective/classes/head_shape.hpp"
#include "objective/classes/idle_table.hpp"

namespace throng {

class CentreStore {
 public:
  CentreStore(const Deck& deck, const HeadShape& shape, const Device& device);

  const kernels::Centres& centres() const { return centres_; }

  /// Queues the copy of this step's settings, in which `gradient_factor` multiplies the tiles' gradients.
  void begin_step(const StepInputs& inputs, float gradient_factor);
  /// Updates a tile's rows. Call end_update() after the last tile.
  void update(Buffer rows, Buffer gradient) const;
  void end_update(const StepValues& step);

  /// With the arrays of centres(), these are the whole state.
  const IdleTable& idle_table() const { return table_; }
  int64_t updates() const { return updates_; }
  void restore(IdleTable table, int64_t updates);

 private:
  void upload_table();

  OptimizerSettings optimizer_;
  bool catches_up_;  ///< whether momentum and decay also act on the classes that a step leaves out
  uint64_t seed_;
  Array weights_;       ///< [this rank's centres, width] in HeadShape::state
  Array momentum_;      ///< the same; empty for taught centres
  Array variance_;      ///< the same; empty for SGD
  Array idle_since_;    ///< [this rank's centres] int32
  Array device_table_;  ///< [IdleTable::kMostEntries, 4] fp32: a copy of table_
  Array staged_table_;  ///< the same, on the host
  kernels::Centres centres_;
  DeviceValues<kernels::CentreUpdate> step_;
  IdleTable table_;
  int64_t updates_ = 0;
};

}  // namespace throng
