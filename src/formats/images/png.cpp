// libpng reports errors by longjmp, so the function that calls setjmp holds nothing that needs destroying.
#include <png.h>

#include <cstring>

#include "core/error.hpp"
#include "formats/images/codecs.hpp"

namespace throng {
namespace {

class Decoder {
 public:
  explicit Decoder(Bytes bytes)
      : rest_(bytes),
        codec_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(codec_)) {
    if (info_ == nullptr) throw std::bad_alloc();
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&codec_, &info_, nullptr); }

  int decode(Image& image, int64_t most_pixels) {
    if (setjmp(png_jmpbuf(codec_)) != 0) {
      if (!has_all_rows_ || !is_truncated_) throw InputError("the PNG {}", problem_);
      return orientation();  // it lacks only what follows its pixels
    }
    png_set_read_fn(codec_, this, supply);
    // Text and colour profiles are of no use here, and a few bytes of them can inflate to gigabytes.
    png_set_keep_unknown_chunks(codec_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(codec_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(codec_, info_);
    const png_uint_32 width = png_get_image_width(codec_, info_);
    const png_uint_32 height = png_get_image_height(codec_, info_);
    codecs::check_size(width, height, most_pixels);

    png_set_expand(codec_);
    png_set_scale_16(codec_);
    png_set_strip_alpha(codec_);
    png_set_gray_to_rgb(codec_);
    const int passes = png_set_interlace_handling(codec_);
    png_read_update_info(codec_, info_);
    require(png_get_rowbytes(codec_, info_) == size_t{3} * width, "libpng must give 8-bit RGB");
    image.reshape(static_cast<int>(width), static_cast<int>(height));
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < image.height; ++y) png_read_row(codec_, image.row(y), nullptr);
    }
    has_all_rows_ = true;
    png_read_end(codec_, info_);
    return orientation();
  }

 private:
  int orientation() const {
    png_bytep exif = nullptr;
    png_uint_32 length = 0;
    png_get_eXIf_1(codec_, info_, &length, &exif);
    return codecs::exif_orientation(std::as_bytes(std::span(exif, length)));
  }

  static void supply(png_structp codec, png_bytep to, size_t count) {
    auto& self = *static_cast<Decoder*>(png_get_io_ptr(codec));
    if (count > self.rest_.size()) {
      self.problem_ = "is truncated";
      self.is_truncated_ = true;
      png_longjmp(codec, 1);
    }
    std::memcpy(to, self.rest_.data(), count);
    self.rest_ = self.rest_.subspan(count);
  }

  static void fail(png_structp codec, png_const_charp message) {
    static_cast<Decoder*>(png_get_error_ptr(codec))->problem_ = fmt::format("cannot be decoded ({})", message);
    png_longjmp(codec, 1);
  }

  Bytes rest_;
  std::string problem_;
  bool has_all_rows_ = false;
  bool is_truncated_ = false;
  png_structp codec_;
  png_infop info_;
};

}  // namespace

int codecs::decode_png(Bytes bytes, Image& image, int64_t most_pixels) {
  return Decoder(bytes).decode(image, most_pixels);
}

std::string encode_png(const Image& image) {
  png_image header{};
  header.version = PNG_IMAGE_VERSION;
  header.width = image.width;
  header.height = image.height;
  header.format = PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&header, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr) == 0) {
    throw InputError("it cannot be stored as a PNG ({})", static_cast<const char*>(header.message));
  }
  bytes.resize(size);
  bytes.shrink_to_fit();
  return bytes;
}

}  // namespace throng
