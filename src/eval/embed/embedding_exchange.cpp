#include "eval/embed/embedding_exchange.hpp"

#include <algorithm>

namespace throng {

void exchange_embeddings(std::vector<EmbeddedImage> images, int64_t dimensions,
                         const std::function<int64_t(const EmbeddedImage&)>& destination, const Communicator& ranks,
                         const std::function<void(std::span<const EmbeddedImage>)>& take) {
  const int64_t record_bytes = EmbeddedImage::record_bytes(dimensions);
  std::ranges::stable_sort(images, {}, destination);
  std::vector<std::byte> outgoing;
  std::vector<int64_t> bytes_for(ranks.size());
  for (const EmbeddedImage& image : images) {
    image.append_record(outgoing);
    bytes_for[destination(image)] += record_bytes;
  }
  std::vector<std::byte> incoming;
  ranks.all_to_all(outgoing, bytes_for, incoming);
  images.clear();
  for (int64_t at = 0; at < std::ssize(incoming); at += record_bytes) {
    images.push_back(EmbeddedImage::from_record(Bytes(incoming).subspan(at, record_bytes)));
  }
  take(images);
}

}  // namespace throng
