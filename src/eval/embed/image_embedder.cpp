#include "eval/embed/image_embedder.hpp"

#include <algorithm>
#include <cmath>
#include <future>
#include <utility>

#include "core/activity.hpp"
#include "core/log.hpp"
#include "device/tf32.hpp"

namespace throng {

ImageEmbedder::ImageEmbedder(Tower& model, const EmbeddingOptions& options, const Device& device)
    : model_(model), options_(options), device_(device), slots_(device.space == Space::kCuda ? 2 : 1) {
  if (device.space == Space::kCuda) {
    images_ = Array(device, DType::kUInt8, options.batch, image_bytes());
    embeddings_ = Array(device, DType::kFloat32, options.batch, dimensions());
  }
  const int64_t rows = (options.flip ? 2 : 1) * options.batch;
  for (Slot& slot : slots_) {
    slot.images = Array::staging(device, DType::kUInt8, rows, image_bytes());
    slot.embeddings = Array::staging(device, DType::kFloat32, rows, dimensions());
  }
}

ImageEmbedder::~ImageEmbedder() {
  try {
    for (const Slot& slot : slots_) {
      if (slot.take) slot.done.wait();
    }
  } catch (const std::exception& error) {
    log_warning("a batch that was dropped has failed: {}", error.what());
  }
}

void ImageEmbedder::submit(Buffer images, Take take) {
  Slot& slot = slots_[next_slot_];
  slot.count = images.rows;
  const ImageSize size = framing().size;
  for (int64_t pass = 0; pass < (options_.flip ? 2 : 1) && slot.count > 0; ++pass) {
    const Range rows{pass * slot.count, (pass + 1) * slot.count};
    const Buffer staged = slot.images.slice(rows);
    std::copy_n(images.as<uint8_t>(), staged.size(), staged.as<uint8_t>());
    if (pass == 1) mirror(staged.as<uint8_t>(), slot.count * size.height, static_cast<int>(size.width));
    queue_pass(staged, slot.embeddings.slice(rows));
    beat();
  }
  slot.done = DeviceMark(device_);
  slot.take = std::move(take);
  next_slot_ = (next_slot_ + 1) % slots_.size();
  hand_over(slots_[next_slot_]);
}

void ImageEmbedder::queue_pass(Buffer staged_images, Buffer staged_embeddings) {
  if (device_.space == Space::kHost) return model_.embed({{{kPixels, staged_images}}}, staged_embeddings);
  const Tf32Scope precision(uses_tf32_);
  const int64_t count = staged_images.rows;
  copy(staged_images, images_.first(count));
  model_.embed({{{kPixels, images_.first(count)}}}, embeddings_.first(count));
  queue_copy(embeddings_.first(count), staged_embeddings);
}

void ImageEmbedder::hand_over(Slot& slot) const {
  if (!slot.take) return;
  slot.done.wait();
  const std::span<float> sums(slot.embeddings.as<float>(), slot.count * dimensions());
  if (options_.flip) std::transform(sums.begin(), sums.end(), sums.data() + sums.size(), sums.begin(), std::plus<>());
  std::exchange(slot.take, nullptr)(sums);
}

void ImageEmbedder::finish() {
  for (Slot& slot : slots_) hand_over(slot);  // one at most is under way
}

std::span<float> ImageEmbedder::embed(Buffer images) {
  std::span<float> result;
  submit(images, [&](std::span<float> embeddings) { result = embeddings; });
  finish();
  return result;
}

ImageQueue::ImageQueue(ImageEmbedder& embedder, Decode decode, Take take)
    : embedder_(embedder), decode_(std::move(decode)), take_(std::move(take)) {}

void ImageQueue::push(int64_t index, Bytes bytes) {
  waiting_.push_back({index, std::string(as_text(bytes))});
  if (std::ssize(waiting_) == embedder_.batch()) submit_waiting();
}

void ImageQueue::flush() {
  if (!waiting_.empty()) submit_waiting();
  embedder_.finish();
}

void ImageQueue::submit_waiting() {
  const Framing framing = embedder_.framing();
  pixels_.resize(waiting_.size() * embedder_.image_bytes());
  const Partition shares(std::ssize(waiting_), embedder_.device().threads);
  std::vector<std::future<void>> decoding;
  decoding.reserve(shares.parts());
  for (int64_t thread = 0; thread < shares.parts(); ++thread) {
    decoding.push_back(
        std::async(thread == 0 ? std::launch::deferred : std::launch::async, [&, share = shares[thread]] {
          Image picture;
          for (int64_t i = share.begin; i < share.end; ++i) {
            frame(decode_(waiting_[i].index, as_bytes(waiting_[i].bytes)), framing, picture);
            std::ranges::copy(picture.pixels, pixels_.begin() + i * embedder_.image_bytes());
          }
        }));
  }
  for (std::future<void>& share : decoding) share.get();

  std::vector<int64_t> indices(waiting_.size());
  std::ranges::transform(waiting_, indices.begin(), &Waiting::index);
  embedder_.submit(host_buffer(pixels_, embedder_.image_bytes()), [this, indices](std::span<float> embeddings) {
    const int64_t dimensions = embedder_.dimensions();
    for (size_t i = 0; i < indices.size(); ++i) take_(indices[i], embeddings.subspan(i * dimensions, dimensions));
  });
  waiting_.clear();
}

void append_framed(const Image& picture, Framing framing, std::vector<uint8_t>& pixels) {
  Image framed;
  frame(picture, framing, framed);
  pixels.insert(pixels.end(), framed.pixels.begin(), framed.pixels.end());
}

double normalise(std::span<float> embedding) {
  double squares = 0;
  for (const double value : embedding) squares += value * value;
  const double norm = std::sqrt(squares);
  if (norm > 0) {
    for (float& value : embedding) value = static_cast<float>(value / norm);
  }
  return norm;
}

}  // namespace throng
