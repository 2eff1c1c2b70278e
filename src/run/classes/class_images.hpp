// Embeds the images of some classes before the first step: to start new classes at their means, and to see how the
// kept centres fit.
#pragma once

#include <functional>
#include <span>

#include "data/training_set.hpp"
#include "io/io_queue.hpp"
#include "train/trainer.hpp"

namespace throng {

/// What a job's start works with. All of it outlives its users.
struct ClassesSetup {
  const Deck& deck;
  const TrainingSet& set;
  Trainer& trainer;
  const Communicator& world;
  Device device;
  IoQueue& io;
  std::function<bool()> must_stop;
};

/// The backbone's ranks embed, without augmentation or mirroring. Every call is collective over the world, and throws
/// an AgreedError if a rank must stop.
class ClassImages {
 public:
  /// `stored_rows` are those that ClassRows::keep() was given. Refuses a tower that has no evaluation mode.
  ClassImages(const ClassesSetup& setup, std::span<const int32_t> stored_rows);

  /// Sends the embedding of each image of a new class to the rank that holds the class. Returns how many there were.
  int64_t add_to_means(const TrainingSet::Part& part);
  /// The first few images of kept classes, in the set's shuffled order.
  KeptImages sample_kept(const TrainingSet::Part& part);

 private:
  enum class Which : uint8_t { kKept, kNew };
  /// Gets this rank's part of a batch, with the training set's labels, and returns whether to go on.
  using Take = std::function<bool(std::span<const float> embeddings, const std::vector<int64_t>& labels)>;

  /// `readers` share the images, and are null on any other rank. Returns how many they embedded.
  int64_t embed(const TrainingSet::Part& part, Which which, const Communicator* readers, const Take& take);

  const ClassesSetup& setup_;
  int64_t dimensions_;
  std::vector<int64_t> ends_;  ///< [ranks]: the label after the last that this rank or an earlier one holds
  std::vector<Which> which_;   ///< [classes]
};

}  // namespace throng
