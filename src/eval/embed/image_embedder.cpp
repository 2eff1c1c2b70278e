#include "eval/embed/image_embedder.hpp"

#include <algorithm>
#include <cmath>
#include <future>

#include "core/activity.hpp"

namespace throng {
namespace {

int64_t image_bytes(Framing framing) { return int64_t{3} * framing.size * framing.size; }

}  // namespace

ImageEmbedder::ImageEmbedder(Tower& model, const EmbeddingOptions& options, const Device& device)
    : model_(model),
      options_(options),
      device_(device),
      images_(device, DType::kUInt8, options.batch, image_bytes(framing())),
      embeddings_(device, DType::kFloat32, options.batch, model.dimensions()) {}

std::span<float> ImageEmbedder::embed(Buffer images) {
  const auto run = [&](Buffer from, std::vector<float>& to) {
    to.resize(images.rows * dimensions());
    if (images.rows == 0) return;
    copy(from, images_.first(images.rows));
    model_.embed({{{kPixels, images_.first(images.rows)}}}, embeddings_.first(images.rows));
    copy(embeddings_.first(images.rows), host_buffer(to));
    beat();
  };
  run(images, sum_);
  if (options_.flip) {
    mirrored_.assign(images.as<uint8_t>(), images.as<uint8_t>() + images.size());
    mirror(mirrored_.data(), images.rows * framing().size, framing().size);
    run(host_buffer(mirrored_), of_mirrored_);
    std::ranges::transform(sum_, of_mirrored_, sum_.begin(), std::plus<>());
  }
  return sum_;
}

ImageQueue::ImageQueue(ImageEmbedder& embedder, Decode decode, Take take)
    : embedder_(embedder), decode_(std::move(decode)), take_(std::move(take)) {}

void ImageQueue::push(int64_t index, Bytes bytes) {
  waiting_.push_back({index, std::string(as_text(bytes))});
  if (std::ssize(waiting_) == embedder_.batch()) flush();
}

void ImageQueue::flush() {
  const Framing framing = embedder_.framing();
  pixels_.resize(waiting_.size() * image_bytes(framing));
  const Partition shares(std::ssize(waiting_), embedder_.device().threads);
  std::vector<std::future<void>> decoding;
  decoding.reserve(shares.parts());
  for (int64_t thread = 0; thread < shares.parts(); ++thread) {
    decoding.push_back(
        std::async(thread == 0 ? std::launch::deferred : std::launch::async, [&, share = shares[thread]] {
          Image picture;
          for (int64_t i = share.begin; i < share.end; ++i) {
            frame(decode_(waiting_[i].index, as_bytes(waiting_[i].bytes)), framing, picture);
            std::ranges::copy(picture.pixels, pixels_.begin() + i * image_bytes(framing));
          }
        }));
  }
  for (std::future<void>& share : decoding) share.get();

  const std::span<const float> embeddings = embedder_.embed(host_buffer(pixels_, image_bytes(framing)));
  const int64_t dimensions = embedder_.dimensions();
  for (size_t i = 0; i < waiting_.size(); ++i) take_(waiting_[i].index, embeddings.subspan(i * dimensions, dimensions));
  waiting_.clear();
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
