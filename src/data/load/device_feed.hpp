// Keeps a GPU one batch ahead of its step, so that the next batch is copied while this one computes.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "data/batch.hpp"
#include "device/array.hpp"
#include "device/device_timer.hpp"

namespace throng {

class DeviceFeed {
 public:
  /// `source` gives `batches` batches of one shape in staging memory, each valid until the next, as Loader::next()
  /// does. On a CPU they are only passed on.
  DeviceFeed(std::function<Batch()> source, int64_t batches, const Device& device);
  DeviceFeed(const DeviceFeed&) = delete;
  DeviceFeed& operator=(const DeviceFeed&) = delete;
  ~DeviceFeed();

  /// The labels and ids are on the host, and all other fields on the device. Valid for the work that is queued before
  /// the next call.
  Batch next();

 private:
  struct Slot {
    std::map<std::string, Array> fields;
    Array ids;
    DeviceMark uploaded;
  };

  void fill(Slot& slot);

  std::function<Batch()> source_;
  int64_t batches_;
  Device device_;
  std::array<Slot, 2> slots_;
  int64_t given_ = 0;
};

}  // namespace throng
