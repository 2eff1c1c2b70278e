// Reads every image of a packed data set once, without augmentation, split over the ranks.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "data/dataset.hpp"
#include "data/load/batch_decoder.hpp"
#include "data/load/window_reader.hpp"
#include "io/io_queue.hpp"

namespace throng {

using SeeName = std::function<void(const StoredSample& sample, std::string_view name)>;

/// Which images a reader passes over without decoding them. A batch may then be short or empty before the end, so that
/// next() never reads for long.
struct ImageSelection {
  std::function<bool(int64_t label)> is_wanted;  ///< all are, if it is empty
  bool skips_damage = false;                     ///< an image that fails its checksum, and a lost shard
  /// If given, it is told the name of each image that is taken, by the time that next() has given the image.
  SeeName see_name;
};

/// Rank r gets Partition(dataset.images, ranks)[r] of the images in their stored order, which is shuffled. The
/// constructor and the destructor are collective, since ranks that start in the same shard open it together. next() is
/// not, so ranks may take different numbers of batches. By default a damaged image ends the job.
class EvaluationReader {
 public:
  EvaluationReader(DatasetInfo dataset, const Communicator& ranks, IoQueue& io, const Device& device, Framing framing,
                   int64_t batch, ImageSelection selection = {});
  EvaluationReader(const EvaluationReader&) = delete;
  EvaluationReader& operator=(const EvaluationReader&) = delete;
  ~EvaluationReader();

  /// How many images this rank gets.
  int64_t size() const { return mine_.size(); }
  /// How many of them lie before the end of the batch that next() will give.
  int64_t images_passed() const { return next_image_ - mine_.begin; }
  /// Up to `batch` images, valid until the next call, or an empty batch at the end. Call it on the main thread, and
  /// leave no copy from the last batch queued on a GPU.
  Batch next();

 private:
  void start_batch();
  void read_batch();
  /// Leaves block_ empty if its shard is lost, and that may be skipped.
  void read_block(int64_t block);
  const ShardReader& reader_of(int64_t shard);
  void read_names(const ShardReader& shard);

  DatasetInfo dataset_;
  Range mine_;  ///< this rank's images
  int64_t next_image_;
  Communicator same_start_;  ///< the ranks whose images start in the same shard as this rank's
  Framing framing_;
  int64_t batch_;
  ImageSelection selection_;
  IoQueue& io_;
  std::optional<ShardReader> shared_shard_;  ///< that shard, if several ranks start in it
  std::optional<ShardReader> own_shard_;     ///< the shard that this rank has opened alone
  StringTable shard_names_;                  ///< of the shard that was opened last, if they are wanted
  int64_t shard_first_image_ = 0;            ///< of that shard
  BlockContents block_;                      ///< the block that was read last
  Range block_images_;                       ///< the numbers of its images
  WindowShare encoded_;                      ///< the batch that is being decoded
  BatchDecoder decoder_;
};

}  // namespace throng
