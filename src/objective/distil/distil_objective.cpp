#include "objective/distil/distil_objective.hpp"

#include <algorithm>
#include <numeric>

#include "core/log.hpp"
#include "kernels/head/distillation.hpp"

namespace throng {
namespace {

constexpr const char* kMap = "distil/map";

}  // namespace

DistilObjective::DistilObjective(const ObjectiveSetup& setup, const TeacherSpec& teacher, const ObjectiveSpec* head)
    : setup_(setup), head_numbers_(head != nullptr ? 1 + head->metrics.size() : 0) {
  const Device& device = setup.device;
  const int64_t dimensions = setup.deck.backbone.embedding;
  if (teacher.tower().dimensions != dimensions) map_shape_ = {dimensions, teacher.tower().dimensions};
  if (setup.layout.has_backbone(setup.world.rank())) {
    const int64_t samples = setup.layout.samples(setup.world.rank()).size();
    teacher_.emplace(teacher, device, samples, setup.layout.micro_batch());
    if (!map_shape_.empty()) map_.emplace(setup.deck, teacher.tower().dimensions, device);
    mapped_ = Array(device, DType::kFloat32, map_ ? samples : 0, dimensions);
    units_ = Array(device, DType::kFloat32, samples, dimensions);
    losses_ = Array(device, DType::kFloat32, samples);
    staged_losses_ = Array::staging(device, DType::kFloat32, samples);
  } else {
    teacher.discard_weights();
  }
  if (head == nullptr) return;
  ObjectiveSetup of_head = setup;
  if (setup.deck.distil.loss == DistilLoss::kAdaDistill) {
    joined_ = Array(device, DType::kFloat32, setup.embeddings.rows, 2 * dimensions);
    of_head.embeddings = joined_;
  }
  head_ = head->make(of_head);
}

void DistilObjective::begin_step(const Batch& batch) {
  if (teacher_) teacher_->begin_step(batch);
  if (head_) head_->begin_step(batch);
}

void DistilObjective::before_forward() {
  if (head_) head_->before_forward();
  if (!teacher_) return;
  setup_.clock.enter("forward");
  teacher_->embed();
  if (map_) map_->apply(teacher_->embeddings(), mapped_);
}

void DistilObjective::embeddings_ready(int64_t micro) {
  const Range rows = rows_of(micro);
  if (joined_.rows > 0)
    kernels::join_columns(setup_.embeddings.slice(rows), targets().slice(rows), joined_.slice(rows));
  if (head_) head_->embeddings_ready(micro);
}

void DistilObjective::score(Range wave) {
  if (head_) head_->score(wave);
}

// Only now has the head written its gradient, which in a split layout arrives a micro-batch at a time.
void DistilObjective::wait_for_gradient(int64_t micro) {
  const Range rows = rows_of(micro);
  const Buffer gradient = setup_.gradients.slice(rows);
  head_ ? head_->wait_for_gradient(micro) : fill(gradient, 0);
  setup_.clock.enter("head");
  const double factor = setup_.deck.distil.weight / static_cast<double>(setup_.deck.train.batch);
  kernels::add_feature_gradient(
      {setup_.embeddings.slice(rows), targets().slice(rows), units_.slice(rows), losses_.slice(rows)},
      static_cast<float>(factor), setup_.inputs.on_device(), gradient);
}

void DistilObjective::finish_transfers() {
  if (head_) head_->finish_transfers();
  if (map_) map_->find_direction(units_, teacher_->embeddings(), setup_.group);
  if (teacher_) queue_copy(losses_, staged_losses_);
}

// In a split layout no rank knows both losses, so the ranks add up what they know.
std::vector<double> DistilObjective::report() const {
  std::vector<double> sums(head_numbers_ + 1);
  if (head_ && setup_.world.rank() == setup_.layout.first_head_rank()) std::ranges::copy(head_->report(), sums.begin());
  if (teacher_) {
    const float* losses = staged_losses_.as<float>();
    sums.back() = std::accumulate(losses, losses + staged_losses_.rows, 0.0);
  }
  setup_.world.all_reduce(host_buffer(sums), Reduction::kSum);
  sums.back() /= static_cast<double>(setup_.deck.train.batch);
  const double loss = (head_ ? sums.front() : 0) + setup_.deck.distil.weight * sums.back();
  sums.insert(sums.begin(), loss);
  return sums;
}

void DistilObjective::update() {
  if (map_) map_->update(setup_.inputs);
  if (head_) head_->update();
}

void DistilObjective::save(CheckpointWriter& writer) const {
  if (head_) head_->save(writer);
  if (map_shape_.empty()) return;
  const Range mine{0, setup_.world.is_root() ? map_shape_.front() : 0};
  writer.add({kMap, DType::kFloat32, map_shape_, mine,
              [this](Range rows, Buffer slab) { copy(map_->matrix().slice(rows), slab); }});
}

void DistilObjective::restore(const CheckpointReader& checkpoint) {
  setup_.world.agree([&] {
    if (!map_) return;
    // Only a resume with accepted changes gets here without its map.
    if (!checkpoint.has(kMap) || checkpoint.shape(kMap) != map_shape_) {
      return log_warning("the teacher's width is new to this run, so the map to the student's starts afresh.");
    }
    std::vector<float> values(map_->matrix().size());
    checkpoint.read_whole(kMap, host_buffer(values));
    copy(host_buffer(values), map_->matrix());
  });
}

}  // namespace throng
