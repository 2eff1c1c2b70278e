// Decodes the next batch on worker threads while the caller uses the previous one.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <vector>

#include "core/workers.hpp"
#include "data/augment/augment.hpp"
#include "data/batch.hpp"
#include "device/array.hpp"
#include "device/device_timer.hpp"

namespace throng {

class Tokenizer;

struct DecodedSample {
  int64_t label;
  int64_t source_row;
  std::string_view caption;
};

/// One for each of the rank's cores, except that the thread which launches a GPU's work keeps one.
int decoding_threads(const Device& device);

class BatchDecoder {
 public:
  /// Writes the image of the batch's `index`-th sample to `pixels`, and returns the rest. It runs on the worker
  /// threads.
  using Decode = std::function<DecodedSample(int64_t index, InputMaker& maker, uint8_t* pixels)>;

  /// A batch gets a field for each of `views`, from the views of the InputMaker that made the sample. With a
  /// `tokenizer`, which must outlive this, it gets kTokens and kTokenCount too.
  BatchDecoder(const Device& device, int threads, int64_t most_images, ImageSize size, std::vector<View> views = {},
               const Tokenizer* tokenizer = nullptr);

  /// The threads overwrite the batch before the last. They first wait for `copied`, which must lie after any queued
  /// copy of it.
  void start(int64_t images, Decode decode, DeviceMark copied = {});
  /// Waits for the batch that was started. It stays valid until start() is called for the second time.
  Batch finish();
  /// The captions in the finished batches that had more tokens than the context holds.
  int64_t cut_captions() const { return cut_captions_; }

 private:
  struct Slot {
    Array images;              ///< [most_images, height x width x 3] uint8
    Array labels;              ///< [most_images] int64
    Array source_rows;         ///< [most_images] int64
    std::vector<Array> views;  ///< each as `images`, in its own size
    Array tokens;              ///< [most_images, context] int64
    Array token_counts;        ///< [most_images] int64
  };

  std::vector<View> views_;
  const Tokenizer* tokenizer_;
  std::atomic<int64_t> cut_in_batch_ = 0;
  int64_t cut_captions_ = 0;
  std::array<Slot, 2> slots_;
  size_t filling_ = 0;  ///< the slot that the threads write
  int64_t images_ = 0;
  std::vector<InputMaker> makers_;  ///< [threads]
  Workers workers_;
};

}  // namespace throng
