// One rank's class centres with their optimiser's state.
#pragma once

#include <cstdint>

#include "config/deck.hpp"
#include "device/array.hpp"
#include "kernels/head/centres.hpp"
#include "objective/classes/idle_table.hpp"
#include "plan/head_shape.hpp"

namespace throng {

class CentreStore {
 public:
  CentreStore(const Deck& deck, const HeadShape& shape, const Device& device);

  const kernels::Centres& centres() const { return centres_; }

  /// The settings for update_centres() in this step. Call end_update() after the last tile.
  kernels::CentreUpdate begin_update(int64_t step, double lr) const;
  void end_update(int64_t step, double lr);

  /// With the arrays of centres(), these are the whole state.
  const IdleTable& idle_table() const { return table_; }
  int64_t updates() const { return updates_; }
  void restore(IdleTable table, int64_t updates);

 private:
  void upload_table();

  OptimizerSettings optimizer_;
  bool catches_up_;
  uint64_t seed_;
  Array weights_;
  Array momentum_;
  Array variance_;
  Array idle_since_;
  Array device_table_;
  Array staged_table_;
  kernels::Centres centres_;
  IdleTable table_;
  int64_t updates_ = 0;
};

}  // namespace throng
