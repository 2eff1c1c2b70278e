// The messages between the backbone's ranks and a head on its own ranks. Both sides take them from here, so they cannot
// disagree.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/layout.hpp"

namespace throng {

/// One backbone rank's rows of a round.
struct Message {
  enum class Content { kEmbeddings, kGradient };
  Content content;
  int64_t round;
  int from;
  int to;

  bool operator==(const Message&) const = default;
};

/// A wave of n rounds has n + 1 hand-overs, numbered from wave.begin to wave.end. Hand-over k carries the embeddings of
/// round k and the gradient of round k - 1; this returns those that `rank` sends or receives. Each side starts them as
/// one group. NCCL buffers no send and runs groups one after another, so in two groups each side could wait for the
/// other for ever.
inline std::vector<Message> hand_over(const Layout& layout, int rank, Range wave, int64_t round) {
  std::vector<Message> messages;
  const auto add = [&](const Message& message) {
    if (message.from == rank || message.to == rank) messages.push_back(message);
  };
  const Range backbones = layout.has_backbone(rank) ? Range{rank, rank + 1} : Range{0, layout.backbone_ranks()};
  for (auto backbone = static_cast<int>(backbones.begin); backbone < backbones.end; ++backbone) {
    const Range rounds = wave.intersect({0, layout.micro_batches(backbone).size()});
    for (int head = layout.first_head_rank(); rounds.contains(round) && head < layout.ranks(); ++head) {
      add({Message::Content::kEmbeddings, round, backbone, head});
    }
    // Every head rank has the whole gradient, so they take turns to send it.
    const int sender = layout.first_head_rank() + backbone % layout.head_ranks();
    if (rounds.contains(round - 1)) add({Message::Content::kGradient, round - 1, sender, backbone});
  }
  return messages;
}

}  // namespace throng
