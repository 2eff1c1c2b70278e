// libjpeg reports errors by longjmp, so the functions that call setjmp hold nothing that needs destroying.
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
// This needs <cstdio> first.
#include <jpeglib.h>
// And this needs the settings in jpeglib.h.
#include <jerror.h>

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "formats/images/codecs.hpp"

namespace throng {
namespace {

/// Real progressive files have about ten scans. Each costs a pass over the picture, however short the scan is.
constexpr int kMaxScans = 1000;

struct ErrorTrap : jpeg_error_mgr {
  std::jmp_buf jump;

  ErrorTrap() : jpeg_error_mgr(), jump() {
    jpeg_std_error(this);
    error_exit = leave;
    emit_message = [](j_common_ptr codec, int level) {
      // After these warnings libjpeg would make up the rest of the picture. The others leave the pixels whole.
      const int code = codec->err->msg_code;
      const bool pixels_lost = code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                               code == JWRN_MUST_RESYNC || code == JWRN_ARITH_BAD_CODE;
      if (level < 0 && pixels_lost) leave(codec);
    };
  }

  static void leave(j_common_ptr codec) { std::longjmp(static_cast<ErrorTrap*>(codec->err)->jump, 1); }

  static std::string message(j_common_ptr codec) {
    std::array<char, JMSG_LENGTH_MAX> text{};
    codec->err->format_message(codec, text.data());
    return text.data();
  }
};

class Decoder {
 public:
  Decoder() {
    codec_.err = &trap_;
    jpeg_create_decompress(&codec_);
    progress_.progress_monitor = [](j_common_ptr codec) {
      if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > kMaxScans) ErrorTrap::leave(codec);
    };
    codec_.progress = &progress_;
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&codec_); }

  int decode(Bytes bytes, Image& image, int64_t most_pixels) {
    if (setjmp(trap_.jump) != 0) refuse();
    read_header(bytes);
    if (codec_.data_precision != 8) {
      throw InputError("it is a {}-bit JPEG, and Throng reads 8-bit ones", codec_.data_precision);
    }
    codecs::check_size(codec_.image_width, codec_.image_height, most_pixels);
    const int turn = orientation();
    const bool inks = codec_.jpeg_color_space == JCS_CMYK || codec_.jpeg_color_space == JCS_YCCK;
    codec_.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&codec_);
    image.reshape(static_cast<int>(codec_.output_width), static_cast<int>(codec_.output_height));
    if (inks) {
      read_inks(image);
    } else {
      read_rgb(image);
    }
    jpeg_finish_decompress(&codec_);
    return turn;
  }

  ImageSize upright_size(Bytes bytes) {
    if (setjmp(trap_.jump) != 0) refuse();
    read_header(bytes);
    const bool transposed = orientation() >= 5;
    return transposed ? ImageSize{codec_.image_width, codec_.image_height}
                      : ImageSize{codec_.image_height, codec_.image_width};
  }

  /// Decodes without decode()'s checks, for benchmarks on pictures that have passed them.
  bool decode_bare(Bytes bytes, Image& image) {
    if (setjmp(trap_.jump) != 0) {
      jpeg_abort_decompress(&codec_);
      return false;
    }
    jpeg_mem_src(&codec_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_read_header(&codec_, TRUE);
    codec_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&codec_);
    image.reshape(static_cast<int>(codec_.output_width), static_cast<int>(codec_.output_height));
    read_rgb(image);
    jpeg_finish_decompress(&codec_);
    return true;
  }

 private:
  void read_header(Bytes bytes) {
    jpeg_mem_src(&codec_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&codec_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&codec_, TRUE);
  }

  int orientation() const {
    for (const jpeg_marker_struct* marker = codec_.marker_list; marker != nullptr; marker = marker->next) {
      const Bytes block = std::as_bytes(std::span(marker->data, marker->data_length));
      if (as_text(block).starts_with("Exif")) return codecs::exif_orientation(block);
    }
    return 1;
  }

  void read_rgb(Image& image) {
    std::array<JSAMPROW, 16> rows{};
    while (codec_.output_scanline < codec_.output_height) {
      const JDIMENSION count = std::min<JDIMENSION>(rows.size(), codec_.output_height - codec_.output_scanline);
      for (JDIMENSION i = 0; i < count; ++i) rows[i] = image.row(static_cast<int>(codec_.output_scanline + i));
      jpeg_read_scanlines(&codec_, rows.data(), count);
    }
  }

  /// Converts CMYK to RGB. The inks are stored inverted, as Photoshop writes them and Pillow assumes.
  void read_inks(Image& image) {
    inks_.resize(size_t{4} * image.width);
    for (int y = 0; y < image.height; ++y) {
      JSAMPROW row = inks_.data();
      jpeg_read_scanlines(&codec_, &row, 1);
      for (int x = 0; x < image.width; ++x) {
        for (int colour = 0; colour < 3; ++colour) {
          image.row(y)[3 * x + colour] = (row[4 * x + colour] * row[4 * x + 3] + 127) / 255;
        }
      }
    }
  }

  [[noreturn]] void refuse() {
    if (codec_.input_scan_number > kMaxScans) throw InputError("the JPEG has more than {} scans", kMaxScans);
    if (trap_.msg_code == JWRN_JPEG_EOF) throw InputError("the JPEG is truncated");
    throw InputError("the JPEG cannot be decoded ({})", ErrorTrap::message(reinterpret_cast<j_common_ptr>(&codec_)));
  }

  ErrorTrap trap_;
  jpeg_progress_mgr progress_{};
  jpeg_decompress_struct codec_{};
  std::vector<uint8_t> inks_;  ///< [width, 4] uint8: one row in CMYK
};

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

int codecs::decode_jpeg(Bytes bytes, Image& image, int64_t most_pixels) {
  return Decoder().decode(bytes, image, most_pixels);
}

ImageSize codecs::jpeg_size(Bytes bytes) { return Decoder().upright_size(bytes); }

int64_t decode_bare_jpegs(std::span<const Bytes> images) {
  Decoder decoder;
  Image picture;
  return std::ranges::count_if(images, [&](Bytes bytes) { return decoder.decode_bare(bytes, picture); });
}

std::string encode_jpeg(const Image& image, int quality) { return Encoder().encode(image, quality); }

}  // namespace throng
