#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "formats/images/codecs.hpp"
#include "formats/images/jpeg_errors.hpp"
#include "formats/images/jpeg_into.hpp"

namespace throng {
namespace {

using codecs::ErrorTrap;

/// Real progressive files have about ten scans. Each costs a pass over the picture, however short the scan is.
constexpr int kMaxScans = 1000;
/// Colours that are stored at a lower resolution are interpolated from their neighbours, so the columns at the edge of
/// a part differ from those of the whole picture. This many more on each side keep that away from the part.
constexpr int kMarginColumns = 4;
constexpr size_t kCacheLineBytes = 64;
constexpr size_t kPrefetchBytes = 6 * kKiB;

/// Rows for libjpeg to write, each at an odd address. It writes an aligned row past the caches, straight to memory,
/// from where the next step would have to fetch it again.
class CachedRows {
 public:
  JSAMPROW* reserve(size_t count, size_t row_bytes) {
    const size_t stride = row_bytes + row_bytes % 2;
    if (bytes_.size() <= count * stride) bytes_.resize(count * stride + 1);
    rows_.resize(count);
    for (size_t y = 0; y < count; ++y) rows_[y] = bytes_.data() + 1 + y * stride;
    return rows_.data();
  }

 private:
  std::vector<uint8_t> bytes_;
  std::vector<JSAMPROW> rows_;
};

/// Reads one file after another: open(), and then one of the functions that decode.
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

  void open(Bytes bytes) {
    if (setjmp(trap_.jump) != 0) refuse();
    jpeg_abort_decompress(&codec_);
    blank_tables();
    jpeg_mem_src(&codec_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&codec_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&codec_, TRUE);
  }

  /// Whether the file has one ordinary scan, and has defined all the tables for it. libjpeg would fill in a missing
  /// table from the file before, so only a new decoder may read other files.
  bool is_self_contained() {
    if (jpeg_has_multiple_scans(&codec_) != 0 || codec_.Ss != 0 || codec_.arith_code != 0) return false;
    const auto has_codes = [](std::span<JHUFF_TBL* const> tables, size_t number) {
      return number < tables.size() && tables[number] != nullptr && std::ranges::max(tables[number]->bits) > 0;
    };
    return std::ranges::all_of(std::span(codec_.comp_info, codec_.num_components), [&](const auto& colour) {
      const JQUANT_TBL* steps =
          colour.quant_tbl_no < NUM_QUANT_TBLS ? codec_.quant_tbl_ptrs[colour.quant_tbl_no] : nullptr;
      return steps != nullptr && steps->quantval[0] != 0 && has_codes(codec_.dc_huff_tbl_ptrs, colour.dc_tbl_no) &&
             has_codes(codec_.ac_huff_tbl_ptrs, colour.ac_tbl_no);
    });
  }

  /// Whether libjpeg's rows are the upright picture's as they come.
  bool is_plain() { return is_self_contained() && !has_inks() && orientation() == 1; }

  ImageSize upright_size() const {
    return orientation() >= 5 ? ImageSize{codec_.image_width, codec_.image_height}
                              : ImageSize{codec_.image_height, codec_.image_width};
  }

  void check_limits(int64_t most_pixels) const {
    if (codec_.data_precision != 8) {
      throw InputError("it is a {}-bit JPEG, and Throng reads 8-bit ones", codec_.data_precision);
    }
    codecs::check_size(codec_.image_width, codec_.image_height, most_pixels);
  }

  /// Returns the EXIF orientation.
  int decode(Image& image) {
    if (setjmp(trap_.jump) != 0) refuse();
    const int turn = orientation();
    codec_.out_color_space = has_inks() ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&codec_);
    image.reshape(static_cast<int>(codec_.output_width), static_cast<int>(codec_.output_height));
    has_inks() ? read_inks(image) : read_rows(image.height, image.row(0));
    jpeg_finish_decompress(&codec_);
    return turn;
  }

  /// `part` is in the pixels of the picture at 1 / `reduction` of its size. Returns where it lies in `image`.
  Rectangle decode_part(Rectangle part, int reduction, Image& image) {
    if (setjmp(trap_.jump) != 0) refuse();
    codec_.out_color_space = JCS_RGB;
    codec_.scale_num = 1;
    codec_.scale_denom = reduction;
    jpeg_start_decompress(&codec_);
    JDIMENSION left = std::max(0, part.x - kMarginColumns);
    JDIMENSION width = std::min<JDIMENSION>(part.x + part.width + kMarginColumns, codec_.output_width) - left;
    jpeg_crop_scanline(&codec_, &left, &width);  // which moves `left` to the start of a block
    jpeg_skip_scanlines(&codec_, part.y);
    image.reshape(static_cast<int>(width), part.height);
    read_rows(image.height, image.row(0));
    return {part.x - static_cast<int>(left), 0, part.width, part.height};
  }

  void decode_into(uint8_t* pixels, bool mirrored) {
    if (setjmp(trap_.jump) != 0) refuse();
    codec_.out_color_space = mirrored ? JCS_EXT_BGR : JCS_RGB;  // a row of BGR, read backwards, is mirrored RGB
    jpeg_start_decompress(&codec_);
    read_rows(static_cast<int>(codec_.output_height), pixels, /*backwards=*/mirrored);
    jpeg_finish_decompress(&codec_);
  }

  /// The least that libjpeg can be asked to do for a whole picture: no checks, and no copy of its rows.
  bool decode_bare(Bytes bytes) {
    if (setjmp(trap_.jump) != 0) {
      jpeg_abort_decompress(&codec_);
      return false;
    }
    jpeg_mem_src(&codec_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_read_header(&codec_, TRUE);
    codec_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&codec_);
    JSAMPROW* rows = rows_.reserve(codec_.output_height, size_t{3} * codec_.output_width);
    while (codec_.output_scanline < codec_.output_height) {
      jpeg_read_scanlines(&codec_, rows + codec_.output_scanline, codec_.output_height - codec_.output_scanline);
    }
    jpeg_finish_decompress(&codec_);
    return true;
  }

 private:
  /// So that is_self_contained() can tell which tables the next file defines.
  void blank_tables() {
    for (JQUANT_TBL* steps : codec_.quant_tbl_ptrs) {
      if (steps != nullptr) steps->quantval[0] = 0;
    }
    for (int number = 0; number < NUM_HUFF_TBLS; ++number) {
      for (JHUFF_TBL* codes : {codec_.dc_huff_tbl_ptrs[number], codec_.ac_huff_tbl_ptrs[number]}) {
        if (codes != nullptr) std::ranges::fill(codes->bits, 0);
      }
    }
  }

  bool has_inks() const { return codec_.jpeg_color_space == JCS_CMYK || codec_.jpeg_color_space == JCS_YCCK; }

  int orientation() const {
    for (const jpeg_marker_struct* marker = codec_.marker_list; marker != nullptr; marker = marker->next) {
      const Bytes block = std::as_bytes(std::span(marker->data, marker->data_length));
      if (as_text(block).starts_with("Exif")) return codecs::exif_orientation(block);
    }
    return 1;
  }

  /// Writes the next `count` rows to `pixels`, one after another.
  void read_rows(int count, uint8_t* pixels, bool backwards = false) {
    const size_t row_bytes = size_t{3} * codec_.output_width;
    JSAMPROW* rows = rows_.reserve(MAX_SAMP_FACTOR, row_bytes);  // as many as libjpeg gives at once
    const size_t total = count * row_bytes;
    for (size_t written = 0, fetched = 0; written < total;) {
      // A batch is not in the caches. This way its memory arrives while libjpeg works.
      for (; fetched < std::min(total, written + kPrefetchBytes); fetched += kCacheLineBytes) {
        __builtin_prefetch(pixels + fetched, 1);
      }
      const int given = static_cast<int>(jpeg_read_scanlines(&codec_, rows, std::min(MAX_SAMP_FACTOR, count)));
      for (const uint8_t* row : std::span(rows, given)) {
        backwards ? std::reverse_copy(row, row + row_bytes, pixels + written)
                  : std::copy_n(row, row_bytes, pixels + written);
        written += row_bytes;
      }
      count -= given;
    }
  }

  /// Converts CMYK to RGB. The inks are stored inverted, as Photoshop writes them and Pillow assumes.
  void read_inks(Image& image) {
    JSAMPROW row = *rows_.reserve(1, size_t{4} * image.width);
    for (int y = 0; y < image.height; ++y) {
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
  CachedRows rows_;
};

/// Each thread keeps a decoder, because a new one asks the processor for its instruction sets. On a virtual machine
/// that takes a fifth as long as decoding a face.
Decoder& opened_by_kept_decoder(Bytes bytes) {
  thread_local Decoder kept;
  kept.open(bytes);
  return kept;
}

/// The largest of 1, 2, 4 and 8 by which `part` can be divided and still have `least_size`.
int reduction_for(Rectangle part, ImageSize least_size) {
  int reduction = 8;
  while (reduction > 1 && (part.width / reduction < least_size.width || part.height / reduction < least_size.height)) {
    reduction /= 2;
  }
  return reduction;
}

}  // namespace

int codecs::decode_jpeg(Bytes bytes, Image& image, int64_t most_pixels) {
  Decoder& kept = opened_by_kept_decoder(bytes);
  kept.check_limits(most_pixels);
  if (kept.is_self_contained()) return kept.decode(image);
  Decoder fresh;
  fresh.open(bytes);
  return fresh.decode(image);
}

std::optional<Rectangle> codecs::decode_jpeg_part(Bytes bytes, const ChoosePart& choose,
                                                  std::optional<ImageSize> least_size, Image& image) {
  // A file without its closing marker may be truncated, which only decoding all of it would show.
  if (!as_text(bytes).ends_with("\xFF\xD9")) return std::nullopt;
  Decoder& decoder = opened_by_kept_decoder(bytes);
  decoder.check_limits(kMaxImagePixels);
  if (!decoder.is_plain()) return std::nullopt;
  const ImageSize size = decoder.upright_size();
  const Rectangle part = choose(static_cast<int>(size.width), static_cast<int>(size.height));
  const int by = least_size ? reduction_for(part, *least_size) : 1;
  return decoder.decode_part({part.x / by, part.y / by, part.width / by, part.height / by}, by, image);
}

bool decode_jpeg_into(Bytes bytes, ImageSize size, bool mirrored, uint8_t* pixels) {
  if (image_format(bytes) != ImageFormat::kJpeg) return false;
  Decoder& decoder = opened_by_kept_decoder(bytes);
  decoder.check_limits(kMaxImagePixels);
  if (decoder.upright_size() != size || !decoder.is_plain()) return false;
  decoder.decode_into(pixels, mirrored);
  return true;
}

ImageSize codecs::jpeg_size(Bytes bytes) { return opened_by_kept_decoder(bytes).upright_size(); }

int64_t decode_bare_jpegs(std::span<const Bytes> images) {
  thread_local Decoder decoder;
  return std::ranges::count_if(images, [](Bytes bytes) { return decoder.decode_bare(bytes); });
}

}  // namespace throng
