#include "objective/classes/centre_store.hpp"

#include <cmath>

#include "core/activity.hpp"

namespace throng {

CentreStore::CentreStore(const Deck& deck, const HeadShape& shape, const Device& device)
    : optimizer_(deck.optimizer),
      catches_up_(!shape.is_taught && deck.head.update == HeadUpdate::kExact && shape.picks < shape.classes),
      seed_(deck.seed),
      weights_(device, shape.state, shape.centre_rows().size(), shape.width),
      momentum_(device, shape.state, shape.moments > 0 ? shape.centre_rows().size() : 0, shape.width),
      variance_(device, shape.state, shape.moments == 2 ? shape.centre_rows().size() : 0, shape.width),
      idle_since_(device, DType::kInt32, shape.centre_rows().size()),
      device_table_(device, DType::kFloat32, IdleTable::kMostEntries, IdleTable::kColumns),
      staged_table_(Array::staging(device, DType::kFloat32, IdleTable::kMostEntries, IdleTable::kColumns)),
      centres_{weights_,
               shape.moments > 0 ? momentum_ : weights_,  // the idle table then multiplies it by 0
               variance_,
               idle_since_,
               device_table_,
               shape.centre_rows().begin,
               deck.head.margin != Margin::kSoftmax},
      step_(device) {
  beat();
  // A taught centre starts at zero, from where its first sample moves it all the way.
  if (!shape.is_taught) kernels::initialise_centres(centres_, shape.dimensions, Random(seed_, "centres"));
  copy(host_buffer(table_.values()), device_table_.first(1));
}

void CentreStore::begin_step(const StepInputs& inputs, float gradient_factor) {
  const bool adam = keeps_adam_moments(optimizer_.kind);
  const auto correction = [&](double beta) { return static_cast<float>(1 / (1 - std::pow(beta, updates_ + 1))); };
  step_.set({.gradient_factor = gradient_factor,
             .values = inputs.on_device(),
             .lr_factor = optimizer_.head_lr_factor,
             .momentum = static_cast<float>(adam ? optimizer_.beta1 : optimizer_.momentum),
             .weight_decay = static_cast<float>(optimizer_.weight_decay),
             .beta2 = static_cast<float>(optimizer_.beta2),
             .eps = static_cast<float>(optimizer_.eps),
             .first_correction = correction(optimizer_.beta1),
             .second_correction = correction(optimizer_.beta2),
             .idle_since = static_cast<int32_t>(table_.newest() + (catches_up_ ? 1 : 0)),
             .rounding = Random(seed_, "centre rounding", inputs.on_host().step)});
}

void CentreStore::update(Buffer rows, Buffer gradient) const {
  kernels::update_centres(centres_, rows, gradient, step_.on_device());
}

void CentreStore::end_update(const StepValues& step) {
  ++updates_;
  if (!catches_up_) return;
  table_.advance(step.lr * optimizer_.head_lr_factor, optimizer_.momentum, optimizer_.weight_decay);
  upload_table();
  if (!table_.is_full()) return;
  kernels::catch_up_centres(centres_, Random(seed_, "sweep rounding", step.step));
  table_ = {};
  copy(device_table_.slice({IdleTable::kMostEntries - 1, IdleTable::kMostEntries}), device_table_.first(1));
}

void CentreStore::restore(IdleTable table, int64_t updates) {
  table_ = std::move(table);
  updates_ = updates;
  copy(host_buffer(table_.values()), device_table_.first(table_.newest() + 1));
}

// The staging memory is free again, since the step has waited for the device after the last upload.
void CentreStore::upload_table() {
  const Buffer staged = staged_table_.first(table_.newest() + 1);
  copy(host_buffer(table_.values()), staged);
  copy(staged, device_table_.first(staged.rows));
}

}  // namespace throng
