#include "data/load/device_feed.hpp"

#include <exception>
#include <utility>

#include "device/upload.hpp"

namespace throng {
namespace {

Buffer array_like(Array& array, const Buffer& values, const Device& device) {
  if (array.size() == 0) array = Array(device, values.type, values.rows, values.columns);
  return array;
}

}  // namespace

DeviceFeed::DeviceFeed(std::function<Batch()> source, int64_t batches, const Device& device)
    : source_(std::move(source)), batches_(batches), device_(device) {}

// A job that stops early leaves an upload under way, which must not outlive its arrays.
DeviceFeed::~DeviceFeed() {
  if (std::uncaught_exceptions() == 0) slots_.at(given_ % 2).uploaded.wait();
}

Batch DeviceFeed::next() {
  if (device_.space == Space::kHost) return source_();
  Slot& slot = slots_.at(given_ % 2);
  if (given_ == 0) fill(slot);
  slot.uploaded.wait();  // it had a whole step's time; now the source may reuse its staging memory
  if (++given_ < batches_) fill(slots_.at(given_ % 2));
  return {{slot.fields.begin(), slot.fields.end()}, slot.ids};
}

void DeviceFeed::fill(Slot& slot) {
  const Batch batch = source_();
  const Device host;
  copy(batch.ids, array_like(slot.ids, batch.ids, host));
  for (const auto& [name, values] : batch.fields) {
    if (name == kLabel || name == kTokenCount) {
      copy(values, array_like(slot.fields[name], values, host));
    } else {
      slot.uploaded = upload_beside_computing(values, array_like(slot.fields[name], values, device_));
    }
  }
}

}  // namespace throng
