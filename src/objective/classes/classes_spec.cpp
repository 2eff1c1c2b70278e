// What the classes objective costs, which of its layouts runs, and how its class vectors are exported.
#include <fmt/format.h>

#include "objective/classes/classes_objective.hpp"
#include "objective/classes/head_checkpoint.hpp"
#include "plan/traffic.hpp"

namespace throng {
namespace {

/// Where a name lies, and while names are matched its place in their order and its row in a checkpoint.
constexpr int64_t kBytesBesideName = 16;

int64_t sent_bytes(const Deck& deck, const Layout& layout, int rank) {
  constexpr int64_t kLabelBytes = 8;
  constexpr int64_t kSoftmaxBytes = 20;  // a sample's largest logit, and its four sums
  const int64_t embedding_bytes = deck.backbone.embedding * 4;
  const int64_t teacher_bytes = deck.distil.loss == DistilLoss::kAdaDistill ? embedding_bytes : 0;
  const int heads = layout.head_ranks();
  if (!layout.has_head(rank))
    return layout.samples(rank).size() * (kLabelBytes + embedding_bytes + teacher_bytes) * heads;

  // Gathering the embeddings and scattering their gradients costs as much as the all-reduce of a head on its own ranks.
  int64_t bytes = sent_in_all_reduce(layout.rounds() * layout.round_rows() * (embedding_bytes + kSoftmaxBytes), heads);
  if (!layout.is_split()) return bytes + sent_in_all_gather(deck.train.batch * (kLabelBytes + teacher_bytes), heads);
  for (int backbone = rank - layout.first_head_rank(); backbone < layout.backbone_ranks(); backbone += heads) {
    bytes += layout.samples(backbone).size() * embedding_bytes;  // the head's ranks take turns to send gradients back
  }
  return bytes;
}

class ClassesSpec final : public ObjectiveSpec {
 public:
  explicit ClassesSpec(const Deck& deck) : dimensions_(deck.backbone.embedding) {
    metrics = {"embedding_norm", "target_cosine"};
    class_vectors = deck.head.margin == Margin::kSoftmax ? ClassVectors::kClassifier : ClassVectors::kCentres;
    if (deck.head.sub_centres > 1) summary = fmt::format("Each class has {} centres.", deck.head.sub_centres);
  }

  ObjectiveCost cost(const Job& job, const Layout& layout, int rank) const override {
    if (!layout.has_head(rank)) return {.sent_bytes = sent_bytes(job.deck, layout, rank)};
    const HeadShape head = head_shape(job.deck, layout, job.classes, rank, job.space);
    const double product_flops =
        2.0 * static_cast<double>(head.rows() * head.slots()) * static_cast<double>(head.sub_centres * head.width);
    const int64_t gathered_bytes = gathered_rows(layout, rank) * (head.sent_columns() + dimensions_) * 4;
    const int update_products = head.is_taught ? 0 : (head.keeps_tiles ? 1 : 2);
    return {.state_bytes = head.state_bytes(),
            .largest_array_bytes = head.centre_rows().size() * head.width * size_of(head.state),
            .work_bytes = head.work_bytes() + gathered_bytes + (head.is_taught ? TaughtCentres::work_bytes(head) : 0),
            .name_bytes = head.mine.size() * (job.class_name_bytes + kBytesBesideName),
            .sent_bytes = sent_bytes(job.deck, layout, rank),
            .scoring_flops = (head.sums_winners ? 3 : 2) * product_flops,
            .update_flops = update_products * product_flops};
  }

  std::unique_ptr<Objective> make(const ObjectiveSetup& setup) const override {
    return setup.layout.is_split() ? make_classes_on_own_ranks(setup) : make_classes_on_all_ranks(setup);
  }

  void read_class_vectors(const CheckpointReader& checkpoint, const TakeClasses& take) const override {
    const bool has_biases = class_vectors == ClassVectors::kClassifier;
    read_centres(checkpoint, dimensions_ + (has_biases ? 1 : 0), [&](Range rows, Buffer slab) {
      Classifier part;
      for (int64_t row = 0; row < slab.rows; ++row) {
        const float* centre = slab.as<float>() + row * slab.columns;
        part.weights.insert(part.weights.end(), centre, centre + dimensions_);
        if (has_biases) part.biases.push_back(centre[dimensions_]);
      }
      take(rows, part);
    });
  }

 private:
  int64_t dimensions_;
};

}  // namespace

std::shared_ptr<const ObjectiveSpec> classes_spec(const Deck& deck) { return std::make_shared<ClassesSpec>(deck); }

}  // namespace throng
