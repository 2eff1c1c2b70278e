#include <cstdlib>

#include "core/error.hpp"
#include "formats/images/image.hpp"
#include "formats/images/jpeg_errors.hpp"

namespace throng {
namespace {

using codecs::ErrorTrap;

class Encoder {
 public:
  Encoder() {
    codec_.err = &trap_;
    jpeg_create_compress(&codec_);
  }
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;
  ~Encoder() {
    jpeg_destroy_compress(&codec_);
    std::free(bytes_);
  }

  std::string encode(const Image& image, int quality) {
    if (setjmp(trap_.jump) != 0) {
      throw InputError("it cannot be stored as a JPEG ({})",
                       ErrorTrap::message(reinterpret_cast<j_common_ptr>(&codec_)));
    }
    jpeg_mem_dest(&codec_, &bytes_, &size_);
    codec_.image_width = image.width;
    codec_.image_height = image.height;
    codec_.input_components = 3;
    codec_.in_color_space = JCS_RGB;
    jpeg_set_defaults(&codec_);
    jpeg_set_quality(&codec_, quality, TRUE);
    if (quality >= 90) codec_.comp_info[0].h_samp_factor = codec_.comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(&codec_, TRUE);
    for (int y = 0; y < image.height; ++y) {
      auto* row = const_cast<JSAMPROW>(image.row(y));
      jpeg_write_scanlines(&codec_, &row, 1);
    }
    jpeg_finish_compress(&codec_);
    return {reinterpret_cast<const char*>(bytes_), size_};
  }

 private:
  ErrorTrap trap_;
  jpeg_compress_struct codec_{};
  unsigned char* bytes_ = nullptr;
  unsigned long size_ = 0;
};

}  // namespace

std::string encode_jpeg(const Image& image, int quality) { return Encoder().encode(image, quality); }

}  // namespace throng
