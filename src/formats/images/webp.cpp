#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "core/error.hpp"
#include "formats/images/codecs.hpp"

namespace throng {

int codecs::decode_webp(Bytes bytes, Image& image, int64_t most_pixels) {
  if (size_t{8} + integer_at(bytes, 4, 4) > bytes.size()) throw InputError("the WebP is truncated");
  const WebPData file{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> parts(WebPDemux(&file), WebPDemuxDelete);
  WebPIterator frame{};  // of an animation, the first
  int width = 0;
  int height = 0;
  if (parts == nullptr || WebPDemuxGetFrame(parts.get(), 1, &frame) == 0 ||
      WebPGetInfo(frame.fragment.bytes, frame.fragment.size, &width, &height) == 0) {
    throw InputError("the WebP's header is damaged");
  }
  check_size(width, height, most_pixels);
  image.reshape(width, height);
  if (WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, image.pixels.data(), image.pixels.size(),
                        3 * width) == nullptr) {
    throw InputError("the WebP cannot be decoded");
  }
  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(parts.get(), "EXIF", 1, &exif) == 0) return 1;
  return exif_orientation(std::as_bytes(std::span(exif.chunk.bytes, exif.chunk.size)));
}

}  // namespace throng
