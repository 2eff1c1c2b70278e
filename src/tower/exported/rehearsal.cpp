#include "tower/exported/rehearsal.hpp"

#include <algorithm>

#include "core/random.hpp"
#include "device/allocation_meter.hpp"
#include "device/product.hpp"
#include "formats/text/tokenizer.hpp"
#include "tower/exported/fused.hpp"

namespace throng::exported {
namespace {

/// Room for the largest entry, which all entries share.
class SharedStorage {
 public:
  SharedStorage(const Model& model, const Method& method, bool trains) {
    const Device host;
    int64_t largest = 1;
    for (const Entry& entry : model.entries) largest = std::max(largest, entry.size());
    const int64_t statistic_rows = FlatLayout(model.entries).statistic_rows;
    values_ = Array(host, DType::kFloat32, largest);
    if (method.type != DType::kFloat32) narrowed_ = Array(host, method.type, largest);
    // A matrix of zeros has no inverse.
    const Random random(1, "rehearsal");
    for (int64_t i = 0; i < largest; ++i) values_.as<float>()[i] = random.uniform(i, -0.01F, 0.01F);
    if (trains) gradients_ = Array(host, DType::kFloat32, largest);
    statistics_ = Array(host, DType::kFloat32, statistic_rows, FlatLayout::kColumns);
    batch_statistics_ = Array(host, DType::kFloat32, statistic_rows, FlatLayout::kColumns);
    storage = {.statistics = statistics_, .batch_statistics = batch_statistics_};
    for (const Entry& entry : model.entries) {
      const auto part = [&](const Buffer& all) { return all.size() > 0 ? all.reshaped(entry.size(), 1) : Buffer{}; };
      Storage::Place& place = storage.places.emplace_back();
      if (entry.role == Entry::Role::kStatistic) {
        place = {part(statistics_)};
      } else if (entry.role != Entry::Role::kCounter) {
        place = {part(values_), part(narrowed_), part(gradients_)};
      }
    }
  }

  Storage storage;

 private:
  Array values_;
  Array narrowed_;
  Array gradients_;
  Array statistics_;
  Array batch_statistics_;
};

/// [samples, context] of the highest id, which shows up a table that is too short for the tokenizer.
Array highest_tokens(const Tokenizer& tokenizer, int64_t samples) {
  Array tokens(Device{}, DType::kInt64, samples, tokenizer.context());
  std::fill_n(tokens.as<int64_t>(), tokens.size(), tokenizer.vocabulary() - 1);
  return tokens;
}

}  // namespace

Rehearsals::Bytes Rehearsals::memory(Work work, Method method, int64_t samples) {
  const int64_t unrehearsed = workspace_of_kernels(work, method, samples);
  if (method.space != Space::kHost)
    method.widens_products = method.type != DType::kBFloat16 || !has_fast_bf16(Space::kHost);
  method.space = Space::kHost;
  method.is_rehearsal = true;

  const int64_t fewer = std::max<int64_t>(2, model_->input_shape()[0].allowed.begin);
  const int64_t more = fewer + 2;
  const auto is_allowed = [&](int64_t batch) { return model_->broken_guard(batch, spec_.image.framing.size).empty(); };
  const bool is_scaled = samples > more && is_allowed(fewer) && is_allowed(more);
  Readings bytes = readings(work, method, is_scaled ? more : samples);
  if (is_scaled) {
    const Readings& before = readings(work, method, fewer);
    for (size_t i = 0; i < bytes.size(); ++i) {
      bytes[i] += std::max<int64_t>(0, bytes[i] - before[i]) * (samples - more) / (more - fewer);
    }
  }
  return {bytes.back(), std::ranges::max(bytes) + unrehearsed};
}

int64_t Rehearsals::workspace_of_kernels(Work work, const Method& method, int64_t samples) const {
  const bool trains = work == Work::kTraining;
  const auto of_side = [&](const Side& side) {
    return fused_workspace_bytes(trains ? side.training() : side.evaluation, method, samples, trains);
  };
  const bool runs_text = trains ? model_->trained.text_side : work == Work::kEmbeddingText;
  return std::max(work == Work::kEmbeddingText ? 0 : of_side(model_->image),
                  model_->text && runs_text ? of_side(*model_->text) : 0);
}

const Rehearsals::Readings& Rehearsals::readings(Work work, const Method& method, int64_t samples) {
  const std::tuple key(work, method, samples);
  if (known_.contains(key)) return known_.at(key);
  const bool trains = work == Work::kTraining;
  const SharedStorage shared(*model_, method, trains);
  const Array pixels(Device{}, DType::kUInt8, samples, spec_.image.framing.size.bytes());
  const Array tokens = spec_.text ? highest_tokens(*spec_.text->tokenizer, samples) : Array();
  const int64_t sides = trains && model_->trained.text_side ? 2 : 1;
  const Array embeddings(Device{}, DType::kFloat32, samples, sides * model_->dimensions());
  const StepValues step;

  AllocationMeter meter(model_->archive.what());
  Passes passes(model_, spec_.image, method, shared.storage);
  const int64_t constant_bytes = meter.bytes_in_use();
  Readings bytes;
  passes.after_block = [&] { bytes.push_back(meter.take_peak()); };
  int64_t held = 0;
  if (work == Work::kEmbeddingImages) {
    passes.embed(pixels, embeddings);
  } else if (work == Work::kEmbeddingText) {
    passes.embed_text({tokens, tokens.columns}, embeddings);
  } else {
    passes.forward({.step = &step, .pixels = pixels, .captions = {tokens, tokens.columns}}, embeddings);
    held = meter.bytes_in_use() - constant_bytes;
    passes.backward(0, embeddings, [](int /*entry*/) {});
  }
  bytes.push_back(held);
  return known_[key] = bytes;
}

}  // namespace throng::exported
