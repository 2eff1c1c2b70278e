// Decodes the next batch on worker threads while the caller uses the previous one.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "core/workers.hpp"
#include "data/augment/augment.hpp"
#include "data/batch.hpp"
#include "device/array.hpp"
#include "device/device_timer.hpp"

namespace throng {

struct DecodedSample {
  const Image& image;
  int64_t label;
  int64_t source_row;
};

/// One for each of the rank's cores, except that the thread which launches a GPU's work keeps one.
int decoding_threads(const Device& device);

class BatchDecoder {
 public:
  /// Returns the batch's `index`-th sample. It runs on the worker threads.
  using Decode = std::function<DecodedSample(int64_t index, InputMaker& maker)>;

  /// A batch gets a field for each of `views`, from the views of the InputMaker that made the sample.
  BatchDecoder(const Device& device, int threads, int64_t most_images, ImageSize size, std::vector<View> views = {});

  /// The threads overwrite the batch before the last. They first wait for `copied`, which must lie after any queued
  /// copy of it.
  void start(int64_t images, Decode decode, DeviceMark copied = {});
  /// Waits for the batch that was started. It stays valid until start() is called for the second time.
  Batch finish();

 private:
  struct Slot {
    Array images;              ///< [most_images, height x width x 3] uint8
    Array labels;              ///< [most_images] int64
    Array source_rows;         ///< [most_images] int64
    std::vector<Array> views;  ///< each as `images`, in its own size
  };

  std::vector<View> views_;
  std::array<Slot, 2> slots_;
  size_t filling_ = 0;  ///< the slot that the threads write
  int64_t images_ = 0;
  std::vector<InputMaker> makers_;  ///< [threads]
  Workers workers_;
};

}  // namespace throng
