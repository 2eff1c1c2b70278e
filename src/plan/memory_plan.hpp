// The memory of a job, worked out from its deck. Nothing here allocates or looks at a machine.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/buffer.hpp"
#include "plan/layout.hpp"

namespace throng {

/// What a backbone rank needs: for its replica of the tower, for the loader and for validation.
struct BackboneCosts {
  int64_t parameters = 0;
  int64_t state_bytes = 0;       ///< weights, gradients, the optimiser's state and the 16-bit copies
  int64_t activation_bytes = 0;  ///< what one micro-batch holds between its forward and its backward pass
  int64_t workspace_bytes = 0;   ///< what a pass needs on top of that while it runs
  int64_t input_bytes = 0;       ///< of one sample's fields, which a GPU holds a copy of
  double flops_per_image = 0;
  int64_t summed_bytes = 0;      ///< the gradients and batch statistics that the backbone's ranks add up in a step
  int64_t stored_bytes = 0;      ///< of the tower and its optimiser in a checkpoint
  int64_t sent_image_bytes = 0;  ///< a mean image as the loader sends it; 0 until the data is packed
  int64_t loader_bytes = 0;
  int64_t validation_bytes = 0;  ///< on the host
  int64_t validation_gpu_bytes = 0;
  int64_t checkpoint_slab_bytes = 0;
  int64_t checkpoint_read_bytes = 0;  ///< the slab through which a checkpoint is read back
};

/// What a rank needs for a frozen model that its objective runs.
struct TeacherCost {
  int64_t held_bytes = 0;       ///< its weights, its embeddings and on a GPU its images
  int64_t workspace_bytes = 0;  ///< while it runs, which is before the tower has any activations
  int64_t loading_bytes = 0;    ///< on the host, until the first step
  double flops = 0;             ///< in a step
};

/// What one rank's part of an objective needs. The plan shows it to users as the head's.
struct ObjectiveCost {
  int64_t state_bytes = 0;          ///< what lasts from step to step, and goes into a checkpoint
  int64_t largest_array_bytes = 0;  ///< of those
  int64_t work_bytes = 0;           ///< all else that it holds
  int64_t name_bytes = 0;           ///< on the host: the names of its classes, which go into a checkpoint too
  int64_t sent_bytes = 0;           ///< in a step
  double scoring_flops = 0;         ///< for the loss and the embeddings' gradient, which the backward pass waits for
  double update_flops = 0;
  TeacherCost teacher;
};

/// A run on some ranks. The tower and the objective lie in later layers, so their costs come as functions.
struct Job {
  Deck deck;
  int64_t classes = 0;
  std::vector<int64_t> nodes;  ///< [ranks]: the node of each
  Space space = Space::kHost;
  std::function<BackboneCosts(const Deck&, const Layout&)> costs;
  std::function<ObjectiveCost(const Job&, const Layout&, int rank)> objective_cost;
  int64_t class_name_bytes = 16;  ///< of a mean name; this much is assumed until the data is packed
  int64_t label_map_bytes = 0;    ///< on every rank's host, if data sets share classes
};

/// 0 for no limit.
struct MemoryLimits {
  int64_t rank_bytes = 0;  ///< on the device that computes
  int64_t node_bytes = 0;  ///< of host memory
};

struct MemoryPart {
  std::string name;
  int64_t bytes = 0;
};

struct RankMemory {
  std::vector<MemoryPart> parts;  ///< on the device that computes
  int64_t host_bytes = 0;         ///< on a CPU, the same as peak_bytes()
  /// The part of host_bytes from which checkpoints are written, if checkpoint.write is "background".
  int64_t checkpoint_copy_bytes = 0;
  ObjectiveCost objective;

  int64_t peak_bytes() const;
};

struct MemoryPlan {
  explicit MemoryPlan(const Job& job);

  Layout layout;
  BackboneCosts costs;
  std::vector<RankMemory> ranks;
  std::vector<int64_t> node_host_bytes;  ///< [nodes]

  int64_t largest_rank_bytes() const;
  int64_t largest_node_bytes() const;
  bool fits(const MemoryLimits& limits) const;
};

}  // namespace throng
