#include "objective/classes/hand_over.hpp"

#include <optional>

namespace throng {
namespace {

using Kind = Task::Kind;
using Content = Message::Content;

std::vector<Task> shared_schedule(const Layout& layout, int rank) {
  const Range mine{0, layout.micro_batches(rank).size()};
  std::vector<Task> tasks;
  for (int64_t round = 0; round < layout.rounds(); ++round) {
    const Range wave = Range{0, layout.wave()}.shifted(round * layout.wave()).intersect(mine);
    for (int64_t micro = wave.begin; micro < wave.end; ++micro) tasks.push_back({Kind::kForward, micro});
    tasks.push_back({Kind::kHead, round});
    for (int64_t micro = wave.begin; micro < wave.end; ++micro) tasks.push_back({Kind::kBackward, micro});
  }
  tasks.back().is_last = tasks.back().kind == Kind::kBackward;
  return tasks;
}

/// A wave of n rounds has n + 1 hand-overs. The k-th carries "embeddings k" and "gradient k - 1", as one group on both
/// sides: apart, each side could wait for the other's send.
class SplitSchedule {
 public:
  SplitSchedule(const Layout& layout, int rank) : layout_(layout), rank_(rank) {}

  std::vector<Task> build() && {
    for (const Range wave : chunks({0, layout_.rounds()}, layout_.wave())) {
      layout_.has_backbone(rank_) ? add_backbone_wave(wave) : add_head_wave(wave);
    }
    for (int64_t group = 0; group < std::ssize(waited_); ++group) wait(group);
    return std::move(tasks_);
  }

 private:
  bool takes_part(int backbone, int64_t round) const { return round < layout_.micro_batches(backbone).size(); }

  std::optional<int64_t> start_hand_over(Range wave, int64_t round) {
    std::vector<Message> messages;
    const auto add = [&](const Message& message) {
      if (message.from == rank_ || message.to == rank_) messages.push_back(message);
    };
    for (int backbone = 0; backbone < layout_.backbone_ranks(); ++backbone) {
      if (wave.contains(round) && takes_part(backbone, round)) {
        for (int head = layout_.first_head_rank(); head < layout_.ranks(); ++head) {
          add({Content::kEmbeddings, round, backbone, head});
        }
      }
      if (wave.contains(round - 1) && takes_part(backbone, round - 1)) {
        add({Content::kGradient, round - 1, layout_.first_head_rank() + backbone % layout_.head_ranks(), backbone});
      }
    }
    if (messages.empty()) return {};
    tasks_.push_back({Kind::kStart, std::ssize(waited_), std::move(messages)});
    waited_.push_back(false);
    return tasks_.back().index;
  }

  void wait(int64_t group) {
    if (!waited_[group]) tasks_.push_back({Kind::kWait, group});
    waited_[group] = true;
  }

  void add_backbone_wave(Range wave) {
    std::vector<std::optional<int64_t>> groups;
    for (int64_t round = wave.begin; round <= wave.end; ++round) {
      if (wave.contains(round) && takes_part(rank_, round)) tasks_.push_back({Kind::kForward, round});
      groups.push_back(start_hand_over(wave, round));
    }
    for (int64_t round = wave.begin; round < wave.end && takes_part(rank_, round); ++round) {
      wait(*groups[round + 1 - wave.begin]);
      tasks_.push_back({Kind::kBackward, round, {}, !takes_part(rank_, round + 1)});
    }
  }

  void add_head_wave(Range wave) {
    for (int64_t round = wave.begin; round < wave.end; ++round) {
      wait(*start_hand_over(wave, round));
      tasks_.push_back({Kind::kHead, round});
    }
    start_hand_over(wave, wave.end);
  }

  const Layout& layout_;
  int rank_;
  std::vector<Task> tasks_;
  std::vector<bool> waited_;
};

}  // namespace

std::vector<Task> step_schedule(const Layout& layout, int rank) {
  return layout.is_split() ? SplitSchedule(layout, rank).build() : shared_schedule(layout, rank);
}

}  // namespace throng
