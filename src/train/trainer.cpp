#include "train/trainer.hpp"

#include <array>
#include <cmath>

#include "core/log.hpp"
#include "objective/classes/head_checkpoint.hpp"
#include "plan/memory_plan.hpp"

namespace throng {

Trainer::Trainer(const Deck& deck, const Layout& layout, int64_t classes, const Communicator& world,
                 const Device& device, const CollectivesFactory& make)
    : deck_(deck),
      layout_(layout),
      world_(world),
      head_shape_(head_shape(deck, layout, classes, world.rank(), device.space)),
      schedule_(step_schedule(layout, world.rank())),
      clock_(device),
      group_(world.split(layout.has_backbone(world.rank()) ? 0 : 1)),
      collectives_(make(group_, device)),
      squared_norm_(device, DType::kFloat32, 1),
      staged_squared_norm_(Array::staging(device, DType::kFloat32, 1)),
      loss_scale_(deck.train) {
  if (layout.has_backbone(world.rank())) replica_.emplace(deck, device, *collectives_);
  if (replica_ && device.space != Space::kHost) {
    device_images_ =
        Array(device, DType::kUInt8, layout.samples(world.rank()).size(), deck.data.size * deck.data.size * 3);
  }
  if (layout.has_head(world.rank())) head_.emplace(deck, head_shape_, device, *collectives_);
  link_ = make_head_link({layout_, world, device, deck.backbone.embedding, *collectives_, head(), clock_}, make);
}

StepStatus Trainer::step(int64_t step, const Batch& batch, double lr, const std::function<Requests()>& wishes) {
  if (device_images_.rows > 0) copy(batch.images, device_images_);
  link_->begin_step(step, batch.labels, loss_scale_.value);
  if (replica_) replica_->begin_step(step);
  for (const Task& task : schedule_) run(task, device_images_.rows > 0 ? device_images_ : batch.images);

  clock_.enter("communication");
  if (replica_) replica_->reduce_gradients(squared_norm_);
  const StepStatus status = agree_on_status(wishes);

  clock_.enter("update");
  const bool scale_is_to_blame = std::isfinite(status.head.loss) && loss_scale_.can_fall();
  failed_steps_ = status.skipped ? failed_steps_ + (scale_is_to_blame ? 0 : 1) : 0;
  if (std::isfinite(status.head.loss)) loss_scale_.record(status.skipped);
  if (status.skipped) return status;

  const double clip = deck_.optimizer.clip;
  const double clipping = clip > 0 ? std::min(1.0, clip / (status.gradient_norm + 1e-6)) : 1;
  if (replica_) replica_->update(lr, clipping / status.loss_scale);
  clock_.enter("head");
  if (head_) head_->update(lr * deck_.optimizer.head_lr_factor);
  return status;
}

void Trainer::run(const Task& task, const Buffer& images) {
  if (task.kind != Task::Kind::kForward && task.kind != Task::Kind::kBackward) return link_->run(task);
  const int64_t micro = layout_.micro_batches(world_.rank()).begin + task.index;
  if (task.kind == Task::Kind::kForward) {
    clock_.enter("forward");
    const Range rows = Range{0, layout_.micro_batch()}.shifted(task.index * layout_.micro_batch());
    replica_->forward(micro, images.slice(rows), link_->embeddings(task.index));
  } else {
    clock_.enter("backward");
    replica_->backward(micro, link_->gradient(task.index), task.is_last);
  }
}

// The step's one wait for the device. Each entry of the status word is the largest that any rank has, so that all
// decide from the same bits; a NaN, which has no order, travels as infinity.
StepStatus Trainer::agree_on_status(const std::function<Requests()>& wishes) {
  queue_copy(squared_norm_, staged_squared_norm_);
  link_->synchronise();
  const HeadReport report = head_ ? head_->report() : HeadReport{};
  const Requests mine = wishes();
  const auto offer = [](bool has, double value) {
    return !has ? -INFINITY : (std::isfinite(value) ? value : INFINITY);
  };
  std::array<double, 6> word{offer(head_.has_value(), report.loss),
                             offer(head_.has_value(), report.embedding_norm),
                             offer(head_.has_value(), report.target_cosine),
                             offer(replica_.has_value(), *staged_squared_norm_.as<float>()),
                             mine.checkpoint ? 1.0 : 0.0,
                             mine.stop ? 1.0 : 0.0};
  world_.all_reduce(host_buffer(std::span<double>(word)), Reduction::kMax);
  const auto [loss, embedding_norm, target_cosine, squared_norm, checkpoint, stop] = word;
  return {.head = {loss, embedding_norm, target_cosine},
          .gradient_norm = std::sqrt(squared_norm) / loss_scale_.value,
          .loss_scale = loss_scale_.value,
          .skipped = !std::isfinite(loss + embedding_norm + squared_norm),
          .requests = {checkpoint > 0, stop > 0}};
}

void Trainer::save(CheckpointWriter& writer, nlohmann::json& header) const {
  save_backbone(writer, deck_, replica_ ? &*replica_ : nullptr);
  save_head(writer, head_shape_, head_ ? &*head_ : nullptr);
  header["loss_scale"] = {{"value", loss_scale_.value}, {"good_steps", loss_scale_.good_steps}};
}

void Trainer::restore(const CheckpointReader& checkpoint) {
  world_.agree([&] {
    // One rank reads the backbone's many arrays. Sending them on costs far less than every rank finding them.
    if (replica_ && group_.is_root()) replica_->restore(checkpoint);
    if (!loss_scale_.is_dynamic) return;
    loss_scale_.value = checkpoint.header().at("loss_scale").at("value");
    loss_scale_.good_steps = checkpoint.header().at("loss_scale").at("good_steps");
  });
  if (replica_) replica_->broadcast_state();
  // Only a resume with accepted changes gets here with other classes.
  if (checkpoint.header().at("data").at("classes") != head_shape_.classes) {
    return log_warning("the classes have changed, so the head starts afresh.");
  }
  restore_head(checkpoint, world_, head());
}

}  // namespace throng
