// What distillation costs, and what it asks of the loader and of a resume.
#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "objective/distil/distil_objective.hpp"

namespace throng {
namespace {

std::string describe_loss(const Deck& deck) {
  std::string feature = fmt::format("{} x the feature loss", deck.distil.weight);
  if (!deck.has_head()) return feature;
  const char* head = deck.distil.loss == DistilLoss::kAdaDistill ? "AdaDistill's" : "the head's";
  return deck.distil.weight > 0 ? fmt::format("{} + {}", head, feature) : head;
}

void add(ObjectiveCost& total, const ObjectiveCost& part) {
  total.state_bytes += part.state_bytes;
  total.largest_array_bytes = std::max(total.largest_array_bytes, part.largest_array_bytes);
  total.work_bytes += part.work_bytes;
  total.sent_bytes += part.sent_bytes;
  total.update_flops += part.update_flops;
}

class DistilSpec final : public ObjectiveSpec {
 public:
  DistilSpec(const Deck& deck, TeacherSpec teacher, std::shared_ptr<const ObjectiveSpec> head)
      : teacher_(std::move(teacher)), head_(std::move(head)) {
    if (head_) {
      metrics = head_->metrics;
      metrics.insert(metrics.begin(), "head_loss");
      class_vectors = head_->class_vectors;
    }
    metrics.emplace_back("feature_loss");
    if (const std::optional<View>& view = teacher_.view()) views.push_back(*view);
    teacher_fingerprint = teacher_.fingerprint();
    const bool maps = teacher_.tower().dimensions != deck.backbone.embedding;
    summary =
        fmt::format("The teacher is {}{}. The loss is {}.", teacher_.tower().summary,
                    maps ? fmt::format(", mapped to {} dimensions", deck.backbone.embedding) : "", describe_loss(deck));
  }

  ObjectiveCost cost(const Job& job, const Layout& layout, int rank) const override {
    if (!head_ && layout.is_split()) job.deck.refuse("layout.head_ranks", "must be 0, since there is no head.");
    if (head_ && job.classes == 1) {
      job.deck.refuse("data.train",
                      "has one class, so a head can learn nothing from it. For unlabelled images, set objective = "
                      "\"distil\" with distil.loss = \"feature\".");
    }
    ObjectiveCost total = head_ ? head_->cost(job, layout, rank) : ObjectiveCost{};
    if (!layout.has_backbone(rank)) {
      total.teacher.loading_bytes = teacher_.host_bytes();
      return total;
    }
    const int64_t samples = layout.samples(rank).size();
    const int64_t dimensions = job.deck.backbone.embedding;
    total.teacher = teacher_cost(job.space, samples, layout.micro_batch());
    total.work_bytes += samples * (dimensions + 2) * 4;
    if (job.deck.distil.loss == DistilLoss::kAdaDistill)
      total.work_bytes += layout.embedding_rows(rank) * dimensions * 8;
    if (teacher_.tower().dimensions != dimensions) {
      add(total, WidthMap::cost(dimensions, teacher_.tower().dimensions, layout.backbone_ranks()));
      total.work_bytes += samples * dimensions * 4;
    }
    return total;
  }

  std::unique_ptr<Objective> make(const ObjectiveSetup& setup) const override {
    const std::string first = setup.world.broadcast(teacher_fingerprint);
    setup.world.agree([&] {
      if (first == teacher_fingerprint) return;
      setup.deck.refuse("distil.teacher",
                        "gave the ranks different weights. If it is a run that is still training, name one of its "
                        "checkpoints; otherwise check that all nodes see the same file.");
    });
    return std::make_unique<DistilObjective>(setup, teacher_, head_.get());
  }

  void read_class_vectors(const CheckpointReader& checkpoint, const TakeClasses& take) const override {
    if (head_) head_->read_class_vectors(checkpoint, take);
  }

 private:
  /// A plan asks for each of thousands of ranks, which have few shapes among them.
  const TeacherCost& teacher_cost(Space space, int64_t samples, int64_t micro_batch) const {
    const std::tuple shape(space, samples, micro_batch);
    if (!known_costs_.contains(shape)) known_costs_.emplace(shape, teacher_.cost(space, samples, micro_batch));
    return known_costs_.at(shape);
  }

  TeacherSpec teacher_;
  std::shared_ptr<const ObjectiveSpec> head_;
  mutable std::map<std::tuple<Space, int64_t, int64_t>, TeacherCost> known_costs_;
};

}  // namespace

std::shared_ptr<const ObjectiveSpec> distil_spec(const Deck& deck, TeacherSpec teacher,
                                                 std::shared_ptr<const ObjectiveSpec> head) {
  return std::make_shared<DistilSpec>(deck, std::move(teacher), std::move(head));
}

}  // namespace throng
