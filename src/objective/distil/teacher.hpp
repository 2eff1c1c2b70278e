// The frozen model of distil.teacher. It may be any tower that read_model() gives.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "plan/memory_plan.hpp"
#include "weights/model_file.hpp"

namespace throng {

/// A teacher as it was read. Its weights wait in host memory until a Teacher takes them.
class TeacherSpec {
 public:
  /// Reads the deck's teacher, without communication.
  explicit TeacherSpec(const Deck& deck);
  TeacherSpec(const Deck& deck, Model model);

  const TowerSpec& tower() const { return *tower_; }
  /// Of its weights and of how it takes pictures, but not of the file's name or format.
  const std::string& fingerprint() const { return fingerprint_; }
  /// Nothing if it reads the student's pixels.
  const std::optional<View>& view() const { return view_; }

  /// On a rank that runs it for `samples` in a step, `micro_batch` at a time.
  TeacherCost cost(Space space, int64_t samples, int64_t micro_batch) const;
  /// The size of the weights on the host.
  int64_t host_bytes() const;

  /// Frees the weights on the host, so each may be called only once, and not both.
  std::unique_ptr<Tower> load(const Device& device) const;
  void discard_weights() const { weights_.reset(); }

 private:
  std::shared_ptr<const TowerSpec> tower_;
  mutable std::optional<Weights> weights_;
  Precision precision_;
  std::string fingerprint_;
  std::optional<View> view_;
};

/// One rank's copy of the teacher. No call waits for the device.
class Teacher {
 public:
  Teacher(const TeacherSpec& spec, const Device& device, int64_t samples, int64_t micro_batch);

  /// `batch` is this rank's share. On a GPU this queues the copy of its pixels to where graphs expect them.
  void begin_step(const Batch& batch);
  /// Fills embeddings(), a micro-batch at a time, so that a sample's does not depend on the number of ranks.
  void embed();
  /// [samples, the teacher's dimensions] fp32, at unit length.
  Buffer embeddings() const { return embeddings_; }

 private:
  std::unique_ptr<Tower> tower_;
  std::string field_;
  int64_t micro_batch_;
  Array device_pixels_;  ///< [samples, height x width x 3] uint8; empty on a CPU, which reads the loader's
  Buffer pixels_;        ///< this step's, where the tower can read them
  Array embeddings_;
};

}  // namespace throng
