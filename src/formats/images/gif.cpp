// Decodes a GIF's first frame.
#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "formats/images/codecs.hpp"

namespace throng {
namespace {

int supply(GifFileType* gif, GifByteType* to, int wanted) {
  Bytes& rest = *static_cast<Bytes*>(gif->UserData);
  const size_t count = std::min<size_t>(wanted, rest.size());
  std::memcpy(to, rest.data(), count);
  rest = rest.subspan(count);
  return static_cast<int>(count);
}

void check(bool succeeded, const Bytes& rest) {
  if (!succeeded) throw InputError("the GIF {}", rest.empty() ? "is truncated" : "cannot be decoded");
}

/// Reads up to the first frame's pixels. Returns the index of its transparent colour, or 0.
int find_first_frame(GifFileType* gif, const Bytes& rest) {
  GraphicsControlBlock control{};
  for (GifRecordType type = UNDEFINED_RECORD_TYPE; type != IMAGE_DESC_RECORD_TYPE;) {
    check(DGifGetRecordType(gif, &type) == GIF_OK && type != TERMINATE_RECORD_TYPE, rest);
    if (type != EXTENSION_RECORD_TYPE) continue;
    int code = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(gif, &code, &block) == GIF_OK, rest);
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) DGifExtensionToGCB(block[0], block + 1, &control);
    while (block != nullptr) check(DGifGetExtensionNext(gif, &block) == GIF_OK, rest);
  }
  check(DGifGetImageDesc(gif) == GIF_OK, rest);
  return std::max(control.TransparentColor, 0);
}

/// The rows of a frame in the order in which they are stored.
std::vector<int> stored_rows(const GifImageDesc& frame) {
  using Passes = std::vector<std::array<int, 2>>;  // the first row and the step of each
  std::vector<int> rows;
  for (const auto [first, step] : frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
    for (int row = first; row < frame.Height; row += step) rows.push_back(row);
  }
  return rows;
}

void paint(uint8_t* pixel, const ColorMapObject* palette, int index) {
  const auto grey = static_cast<GifByteType>(palette == nullptr ? index : 0);
  const GifColorType colour =
      palette != nullptr && index < palette->ColorCount ? palette->Colors[index] : GifColorType{grey, grey, grey};
  std::ranges::copy(std::array{colour.Red, colour.Green, colour.Blue}, pixel);
}

}  // namespace

void codecs::decode_gif(Bytes bytes, Image& image, int64_t most_pixels) {
  const auto close = [](GifFileType* gif) { DGifCloseFile(gif, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> gif(DGifOpen(&bytes, supply, nullptr));
  check(gif != nullptr, bytes);
  const int background = find_first_frame(gif.get(), bytes);
  const GifImageDesc& frame = gif->Image;
  const ColorMapObject* palette = frame.ColorMap != nullptr ? frame.ColorMap : gif->SColorMap;
  const int width = std::max(gif->SWidth, frame.Left + frame.Width);
  const int height = std::max(gif->SHeight, frame.Top + frame.Height);
  check_size(frame.Width, frame.Height, most_pixels);
  check_size(width, height, most_pixels);
  image.reshape(width, height);
  for (size_t at = 0; at < image.pixels.size(); at += 3) paint(&image.pixels[at], palette, background);
  std::vector<GifPixelType> indices(frame.Width);
  for (const int row : stored_rows(frame)) {
    check(DGifGetLine(gif.get(), indices.data(), frame.Width) == GIF_OK, bytes);
    for (int x = 0; x < frame.Width; ++x) paint(image.row(frame.Top + row) + 3 * (frame.Left + x), palette, indices[x]);
  }
}

}  // namespace throng
