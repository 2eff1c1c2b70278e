#include "data/load/batch_decoder.hpp"

#include <algorithm>
#include <utility>

#include "formats/text/tokenizer.hpp"

namespace throng {

int decoding_threads(const Device& device) {
  return std::max(1, device.threads - (device.space == Space::kCuda ? 1 : 0));
}

BatchDecoder::BatchDecoder(const Device& device, int threads, int64_t most_images, ImageSize size,
                           std::vector<View> views, const Tokenizer* tokenizer)
    : views_(std::move(views)), tokenizer_(tokenizer), makers_(threads), workers_(threads, "reading") {
  for (Slot& slot : slots_) {
    slot = {Array::staging(device, DType::kUInt8, most_images, size.bytes()),
            Array::staging(device, DType::kInt64, most_images), Array::staging(device, DType::kInt64, most_images)};
    for (const View& view : views_)
      slot.views.push_back(Array::staging(device, DType::kUInt8, most_images, view.size.bytes()));
    if (tokenizer == nullptr) continue;
    slot.tokens = Array::staging(device, DType::kInt64, most_images, tokenizer->context());
    slot.token_counts = Array::staging(device, DType::kInt64, most_images);
  }
}

void BatchDecoder::start(int64_t images, Decode decode, DeviceMark copied) {
  filling_ = 1 - filling_;
  images_ = images;
  workers_.start(images, [this, copied = std::move(copied), decode = std::move(decode)](int64_t index, int worker) {
    const Slot& slot = slots_.at(filling_);
    copied.wait();
    const DecodedSample sample =
        decode(index, makers_[worker], slot.images.as<uint8_t>() + index * slot.images.columns);
    for (size_t view = 0; view < views_.size(); ++view) {
      std::ranges::copy(makers_[worker].views()[view].pixels,
                        slot.views[view].as<uint8_t>() + index * slot.views[view].columns);
    }
    slot.labels.as<int64_t>()[index] = sample.label;
    slot.source_rows.as<int64_t>()[index] = sample.source_row;
    if (tokenizer_ == nullptr) return;
    const std::span row(slot.tokens.as<int64_t>() + index * slot.tokens.columns, slot.tokens.columns);
    const Tokenizer::Encoded encoded = tokenizer_->encode(sample.caption, row);
    slot.token_counts.as<int64_t>()[index] = encoded.tokens;
    if (encoded.was_cut) ++cut_in_batch_;
  });
}

Batch BatchDecoder::finish() {
  workers_.wait();
  const Slot& slot = slots_.at(filling_);
  Batch batch{{{kPixels, slot.images.first(images_)}, {kLabel, slot.labels.first(images_)}},
              slot.source_rows.first(images_)};
  for (size_t view = 0; view < views_.size(); ++view)
    batch.fields[views_[view].field] = slot.views[view].first(images_);
  if (tokenizer_ != nullptr) {
    batch.fields[kTokens] = slot.tokens.first(images_);
    batch.fields[kTokenCount] = slot.token_counts.first(images_);
    cut_captions_ += cut_in_batch_.exchange(0);
  }
  return batch;
}

}  // namespace throng
