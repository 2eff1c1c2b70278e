// Reads rows of embeddings into the device's memory, through staging memory.
#pragma once

#include <vector>

#include "device/device_timer.hpp"
#include "search/embeddings.hpp"
#include "search/sweep_plan.hpp"

namespace throng {

class RowUploader {
 public:
  RowUploader(const Staging& staging, int64_t dimensions, DType type, const Device& device);

  /// Queues the copies to `values`, [rows, dimensions], and to `labels` and `cameras`, [rows], of which the last only
  /// if the side has them. The host waits only if it needs a slot of staging memory from which the device has yet to
  /// copy.
  void upload(const Embeddings& side, Range rows, Buffer values, Buffer labels, Buffer cameras);

 private:
  struct Slot {
    Array values;   ///< [staging.rows, dimensions]
    Array labels;   ///< [staging.rows] int64
    Array cameras;  ///< likewise
    DeviceMark copied;
  };

  Device device_;
  std::vector<Slot> slots_;
  size_t next_ = 0;
};

}  // namespace throng
