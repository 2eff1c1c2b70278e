#include "search/row_uploader.hpp"

#include "core/activity.hpp"

namespace throng {

RowUploader::RowUploader(const Staging& staging, int64_t dimensions, DType type, const Device& device)
    : device_(device) {
  for (int64_t slot = 0; slot < staging.slots; ++slot) {
    slots_.push_back({Array::staging(device, type, staging.rows, dimensions),
                      Array::staging(device, DType::kInt64, staging.rows),
                      Array::staging(device, DType::kInt64, staging.rows)});
  }
}

void RowUploader::upload(const Embeddings& side, Range rows, Buffer values, Buffer labels, Buffer cameras) {
  for (const Range part : chunks({0, rows.size()}, slots_.front().values.rows)) {
    Slot& slot = slots_[next_++ % slots_.size()];
    if (!slot.copied.reached()) slot.copied.wait();
    side.read(part.shifted(rows.begin), slot.values.first(part.size()));
    side.read_labels(part.shifted(rows.begin), std::span(slot.labels.as<int64_t>(), part.size()));
    copy(slot.values.first(part.size()), values.slice(part));
    copy(slot.labels.first(part.size()), labels.slice(part));
    if (side.has_cameras()) {
      side.read_cameras(part.shifted(rows.begin), std::span(slot.cameras.as<int64_t>(), part.size()));
      copy(slot.cameras.first(part.size()), cameras.slice(part));
    }
    slot.copied = DeviceMark(device_);
    beat();
  }
}

}  // namespace throng
