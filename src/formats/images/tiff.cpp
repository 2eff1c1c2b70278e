// Decodes a TIFF's first page.
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>

#include "formats/images/codecs.hpp"

namespace throng {
namespace {

/// The bytes as a file, for libtiff.
struct MemoryFile {
  Bytes bytes;
  toff_t position = 0;
  std::string problem;  ///< libtiff's first complaint

  static MemoryFile& of(void* handle) { return *static_cast<MemoryFile*>(handle); }

  static tmsize_t read(thandle_t handle, void* to, tmsize_t wanted) {
    MemoryFile& file = of(handle);
    const Bytes rest = file.bytes.subspan(std::min<toff_t>(file.position, file.bytes.size()));
    const tmsize_t count = std::min(wanted, std::ssize(rest));
    if (count > 0) std::memcpy(to, rest.data(), count);
    file.position += count;
    return count;
  }
  static toff_t seek(thandle_t handle, toff_t offset, int from) {
    MemoryFile& file = of(handle);
    return file.position = offset + (from == SEEK_CUR ? file.position : (from == SEEK_END ? size(handle) : 0));
  }
  static toff_t size(thandle_t handle) { return of(handle).bytes.size(); }
  static int note(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format, va_list values) {
    std::array<char, 128> text{};
    std::vsnprintf(text.data(), text.size(), format, values);
    if (of(handle).problem.empty()) of(handle).problem = text.data();
    return 1;
  }
};

using Tiff = std::unique_ptr<TIFF, decltype(&TIFFClose)>;

Tiff open(MemoryFile& file) {
  const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(TIFFOpenOptionsAlloc(),
                                                                                 TIFFOpenOptionsFree);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), 8 * kMaxImagePixels);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), MemoryFile::note, &file);
  TIFFOpenOptionsSetWarningHandlerExtR(
      options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
  const TIFFReadWriteProc no_writing = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
  return {TIFFClientOpenExt(
              "the file", "rm", &file, MemoryFile::read, no_writing, MemoryFile::seek, [](thandle_t) { return 0; },
              MemoryFile::size, nullptr, nullptr, options.get()),
          TIFFClose};
}

template <class T>
T field(const Tiff& tiff, uint32_t tag) {
  T value = 0;
  TIFFGetField(tiff.get(), tag, &value);
  return value;
}

/// libtiff would multiply the colours by the alpha, unless it is told that they are so already.
void ignore_alpha(const Tiff& tiff) {
  uint16_t count = 0;
  uint16_t* kinds = nullptr;
  if (TIFFGetField(tiff.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds) == 0 || count == 0) return;
  std::vector<uint16_t> multiplied(count, EXTRASAMPLE_ASSOCALPHA);
  TIFFSetField(tiff.get(), TIFFTAG_EXTRASAMPLES, count, multiplied.data());
}

}  // namespace

int codecs::decode_tiff(Bytes bytes, Image& image, int64_t most_pixels) {
  MemoryFile file{bytes};
  const auto damaged = [&] { return InputError("the TIFF cannot be decoded ({})", file.problem); };
  const Tiff tiff = open(file);
  if (!tiff) throw damaged();
  if ((field<uint32_t>(tiff, TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0) {
    throw InputError("its first page is a thumbnail, as in a camera's raw file; convert it to JPEG or PNG");
  }
  const auto width = field<uint32_t>(tiff, TIFFTAG_IMAGEWIDTH);
  const auto height = field<uint32_t>(tiff, TIFFTAG_IMAGELENGTH);
  check_size(width, height, most_pixels);
  // libtiff mirrors but does not transpose, so it is told to do neither.
  const int orientation = field<uint16_t>(tiff, TIFFTAG_ORIENTATION);
  TIFFSetField(tiff.get(), TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT);
  ignore_alpha(tiff);
  std::vector<uint32_t> packed(size_t{width} * height);
  if (TIFFReadRGBAImageOriented(tiff.get(), width, height, packed.data(), ORIENTATION_TOPLEFT, /*stop_on_error=*/1) ==
      0) {
    throw damaged();
  }
  image.reshape(static_cast<int>(width), static_cast<int>(height));
  for (uint8_t* pixel = image.pixels.data(); const uint32_t colour : packed) {
    *pixel++ = TIFFGetR(colour);
    *pixel++ = TIFFGetG(colour);
    *pixel++ = TIFFGetB(colour);
  }
  return orientation;
}

}  // namespace throng
