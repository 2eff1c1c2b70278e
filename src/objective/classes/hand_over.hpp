// The order of a step's work on each rank. Both groups' orders come from here, so they cannot disagree.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/layout.hpp"

namespace throng {

/// One backbone rank's rows of a round, on their way between the two groups.
struct Message {
  enum class Content { kEmbeddings, kGradient };
  Content content;
  int64_t round;
  int from;
  int to;

  bool operator==(const Message&) const = default;
};

struct Task {
  enum class Kind {
    kForward,   ///< `index` counts this rank's micro-batches
    kBackward,  ///< likewise
    kHead,      ///< `index` is a round
    kStart,     ///< starts `messages` as one group; `index` counts this rank's groups
    kWait,      ///< for the group `index`
  };
  Kind kind;
  int64_t index;
  std::vector<Message> messages;
  /// On a backward: nothing else communicates in this step, so the gradients may start their all-reduce.
  bool is_last = false;
};

/// It completes even if no send is buffered and a rank's groups run strictly one after another, as with NCCL.
std::vector<Task> step_schedule(const Layout& layout, int rank);

}  // namespace throng
