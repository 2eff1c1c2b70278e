#include "train/trainer.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.hpp"
#include "tower/tower_checkpoint.hpp"

namespace throng {
namespace {

TowerState state_of(std::optional<Replica>& replica) {
  if (!replica) return {};
  return {&replica->tower().parameters, &replica->optimiser(), replica->average()};
}

}  // namespace

Trainer::Trainer(const Deck& deck, ModelSpec model, const Layout& layout, int64_t classes, const Communicator& world,
                 const Device& device, const CollectivesFactory& make)
    : deck_(deck),
      model_(std::move(model)),
      layout_(layout),
      world_(world),
      clock_(device),
      group_(world.split(layout.has_backbone(world.rank()) ? 0 : 1)),
      collectives_(make(group_, device)),
      inputs_(device),
      embeddings_(device, DType::kFloat32, layout.embedding_rows(world.rank()), deck.embedding_columns()),
      gradients_(device, DType::kFloat32, embeddings_.rows, embeddings_.columns),
      squared_norm_(device, DType::kFloat32, 1),
      staged_squared_norm_(Array::staging(device, DType::kFloat32, 1)),
      graphs_(device, deck.train.graphs),
      loss_scale_(deck.train) {
  require(model_.tower->dimensions == deck.backbone.embedding, "a tower's embeddings must have the deck's size");
  if (layout.has_backbone(world.rank())) {
    replica_.emplace(deck_, *model_.tower, layout.samples(world.rank()), layout.micro_batch(), device, *collectives_,
                     inputs_);
  }
  objective_ =
      model_.objective->make({deck_, classes, layout_, world, device, *collectives_, make, inputs_, clock_, embeddings_,
                              gradients_, learnt_scalar(&TextSide::log_scale), learnt_scalar(&TextSide::bias)});
}

LearntScalar Trainer::learnt_scalar(int TextSide::* entry) {
  const std::optional<TextSide>& text = model_.tower->text;
  if (!replica_ || !text || (*text).*entry == kNone) return {};
  const Parameters& parameters = replica_->tower().parameters;
  return {parameters.value((*text).*entry), parameters.total((*text).*entry)};
}

StepStatus Trainer::step(int64_t step, const Batch& batch, double lr, const std::function<Requests()>& poll_requests) {
  // Load: the step's numbers and its samples go to the device.
  StepValues values{.step = step, .lr = lr, .loss_scale = loss_scale_.value};
  inputs_.set(values);
  if (replica_) replica_->begin_step(batch);
  objective_->begin_step(batch);
  graphs_.begin_step(objective_->is_usual_step() && (!replica_ || replica_->is_usual_step()));

  // Forward, objective and backward, a wave of micro-batches at a time. Then the ranks sum their gradients.
  graphs_.run(StepGraphs::kBeforeWait, [&] {
    objective_->before_forward();
    if (layout_.scores_whole_batch()) {
      run_whole_batch();
    } else {
      for (const Range wave : layout_.waves()) run_wave(wave);
    }
    clock_.enter("communication");
    if (replica_) replica_->reduce_gradients(squared_norm_);
    objective_->finish_transfers();
    queue_copy(squared_norm_, staged_squared_norm_);
  });

  // Agree: the ranks decide together whether the step counts.
  StepStatus status = agree_on_status(poll_requests);
  note_outcome(status);
  if (status.skipped) return status;

  // Update.
  values.gradient_factor = gradient_factor(status);
  inputs_.set(values);
  graphs_.run(StepGraphs::kAfterWait, [&] {
    clock_.enter("update");
    if (replica_) replica_->update();
    clock_.enter("head");
    objective_->update();
  });
  return status;
}

// A head rank has no micro-batches of its own.
void Trainer::run_wave(Range wave) {
  const int64_t end = std::min(wave.end, replica_ ? layout_.micro_batches(world_.rank()).size() : 0);
  for (int64_t micro = wave.begin; micro < end; ++micro) {
    clock_.enter("forward");
    replica_->forward(micro, embeddings_.slice(rows_of(micro)));
    objective_->embeddings_ready(micro);
  }
  objective_->score(wave);
  for (int64_t micro = wave.begin; micro < end; ++micro) {
    objective_->wait_for_gradient(micro);
    backward(micro);
  }
}

// Only the first wave's activations wait for the loss. They are made last, so that no other pass needs memory beside
// them.
void Trainer::run_whole_batch() {
  const int64_t count = layout_.micro_batches(world_.rank()).size();
  const int64_t held = std::min(layout_.wave(), count);
  clock_.enter("forward");
  for (int64_t micro = held; micro < count; ++micro)
    replica_->forward_and_forget(micro, embeddings_.slice(rows_of(micro)));
  for (int64_t micro = 0; micro < held; ++micro) replica_->forward(micro, embeddings_.slice(rows_of(micro)));
  objective_->score({0, layout_.most_micro_batches()});
  for (int64_t micro = 0; micro < held; ++micro) backward(micro);
  for (int64_t micro = held; micro < count; ++micro) {
    clock_.enter("forward");
    replica_->forward_again(micro);
    backward(micro);
  }
}

void Trainer::backward(int64_t micro) {
  clock_.enter("backward");
  replica_->backward(micro, gradients_.slice(rows_of(micro)), layout_.may_reduce_during(world_.rank(), micro));
}

// This is the step's one wait for the device. The ranks take the maximum of each number, so that all decide from the
// same bits. A rank that does not know a number offers minus infinity, and a NaN, which has no order, goes as infinity.
StepStatus Trainer::agree_on_status(const std::function<Requests()>& poll_requests) {
  enum Number { kCheckpoint, kStop, kSquaredNorm, kLoss, kFirstMetric };
  const std::vector<std::string>& metrics = model_.objective->metrics;
  synchronise();
  std::vector<double> numbers(kFirstMetric + metrics.size(), -INFINITY);
  const std::vector<double> report = objective_->report();
  require(report.empty() || report.size() == 1 + metrics.size(), "an objective must report its loss and every metric");
  const auto offered = [](double number) { return std::isfinite(number) ? number : INFINITY; };
  std::ranges::transform(report, numbers.begin() + kLoss, offered);
  if (replica_) numbers[kSquaredNorm] = offered(*staged_squared_norm_.as<float>());
  const Requests mine = poll_requests();
  numbers[kCheckpoint] = mine.checkpoint ? 1 : 0;
  numbers[kStop] = mine.stop ? 1 : 0;
  world_.all_reduce(host_buffer(numbers), Reduction::kMax);

  StepStatus status{.loss = numbers[kLoss],
                    .gradient_norm = std::sqrt(numbers[kSquaredNorm]) / loss_scale_.value,
                    .loss_scale = loss_scale_.value,
                    .skipped = !std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); }),
                    .requests = {numbers[kCheckpoint] > 0, numbers[kStop] > 0}};
  for (size_t i = 0; i < metrics.size(); ++i) status.metrics[metrics[i]] = numbers[kFirstMetric + i];
  return status;
}

// A finite loss with a gradient that is not may be fp16's overflow, which a lower loss scale mends.
void Trainer::note_outcome(const StepStatus& status) {
  const bool scale_is_to_blame = std::isfinite(status.loss) && loss_scale_.can_fall();
  failed_steps_ = status.skipped ? failed_steps_ + (scale_is_to_blame ? 0 : 1) : 0;
  if (std::isfinite(status.loss)) loss_scale_.record(status.skipped);
}

double Trainer::gradient_factor(const StepStatus& status) const {
  const double clip = deck_.optimizer.clip;
  const double clipping = clip > 0 ? std::min(1.0, clip / (status.gradient_norm + 1e-6)) : 1;
  return clipping / status.loss_scale;
}

bool Trainer::has_finite_weights() {
  const bool mine_are = (!replica_ || replica_->is_finite()) && objective_->is_finite();
  return world_.all_reduce(mine_are ? 1 : 0, Reduction::kMin) > 0;
}

void Trainer::with_averaged_weights(const std::function<void()>& work) {
  const WeightAverage* average = state_of(replica_).average;
  average != nullptr ? average->stand_in_during(work) : work();
}

void Trainer::synchronise() { collectives_->synchronise(); }

void Trainer::save(CheckpointWriter& writer, nlohmann::json& header) {
  save_tower(writer, header, *model_.tower, deck_, layout_.backbone_ranks(), state_of(replica_));
  objective_->save(writer);
  header["loss_scale"] = {{"value", loss_scale_.value}, {"good_steps", loss_scale_.good_steps}};
}

void Trainer::restore(const CheckpointReader& checkpoint, bool has_same_classes) {
  world_.agree([&] {
    // One rank reads the tower's many arrays. Sending them on costs far less than every rank finding them.
    if (world_.is_root()) restore_tower(checkpoint, deck_.optimizer.kind, state_of(replica_));
    if (!loss_scale_.is_dynamic) return;
    loss_scale_.value = checkpoint.header().at("loss_scale").at("value");
    loss_scale_.good_steps = checkpoint.header().at("loss_scale").at("good_steps");
  });
  if (replica_) replica_->broadcast_state();
  objective_->restore(checkpoint);
  if (ClassRows* rows = objective_->class_rows(); rows != nullptr && has_same_classes) rows->restore(checkpoint);
}

}  // namespace throng
