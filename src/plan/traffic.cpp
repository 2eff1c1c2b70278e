#include "plan/traffic.hpp"

namespace throng {

Traffic traffic_of(const Deck& deck, const MemoryPlan& plan, int rank) {
  const Layout& layout = plan.layout;
  Traffic traffic{.head_bytes = plan.ranks[rank].objective.sent_bytes};
  if (!layout.has_backbone(rank)) return traffic;
  const int backbones = layout.backbone_ranks();
  traffic.gradient_bytes = sent_in_all_reduce(plan.costs.summed_bytes, backbones);
  traffic.image_bytes = sent_in_all_gather(deck.train.batch * plan.costs.sent_image_bytes / backbones, backbones);
  return traffic;
}

Traffic busiest_traffic(const Deck& deck, const MemoryPlan& plan) {
  Traffic busiest;
  for (int rank = 0; rank < plan.layout.ranks(); ++rank) {
    if (const Traffic traffic = traffic_of(deck, plan, rank); traffic.total() > busiest.total()) busiest = traffic;
  }
  return busiest;
}

}  // namespace throng
