#include "formats/archives/record_io.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/error.hpp"
#include "formats/images/codecs.hpp"
#include "formats/tables/table.hpp"

namespace throng {
namespace {

using codecs::integer_at;

constexpr uint32_t kMagic = 0xCED7230A;
constexpr std::string_view kMagicBytes = "\x0A\x23\xD7\xCE";
constexpr int64_t kBufferBytes = 256 * kKiB;
constexpr size_t kHeaderBytes = 24;
constexpr int kLengthBits = 29;

enum Part : uint32_t { kWhole, kFirst, kMiddle, kLast };

bool holds_magic(std::string_view data) {
  size_t at = data.find(kMagicBytes);
  while (at != std::string_view::npos && at % 4 != 0) at = data.find(kMagicBytes, at + 1);
  return at != std::string_view::npos;
}

/// Takes the header and the labels off `record.image`.
void take_label(ImageRecord& record) {
  const Bytes bytes = as_bytes(record.image);
  const size_t labels = integer_at(bytes, 0, 4);
  if (bytes.size() < kHeaderBytes + 4 * labels) throw InputError("the record is shorter than its own header");
  const auto label = std::bit_cast<float>(integer_at(bytes, labels > 0 ? kHeaderBytes : 4, 4));
  record.image.erase(0, kHeaderBytes + 4 * labels);
  if (record.image.empty()) return;
  if (!(label >= 0 && label <= 0x1p24F) || label != std::trunc(label)) {
    throw InputError("its label is not a whole number from 0 to 16777216 ({})", label);
  }
  record.label = static_cast<int64_t>(label);
}

}  // namespace

bool looks_like_record_io(Bytes head) { return as_text(head).starts_with(kMagicBytes); }

RecordIoReader::RecordIoReader(const PlainFile& file, Range range)
    : file_(file), range_(range), offset_(range.begin), expects_record_(range.begin == 0) {}

std::string_view RecordIoReader::view(int64_t offset, int64_t count) {
  if (offset < buffer_offset_ || offset + count > buffer_offset_ + std::ssize(buffer_)) {
    buffer_ = file_.read(offset, std::max(count, kBufferBytes));
    buffer_offset_ = offset;
  }
  return std::string_view(buffer_).substr(offset - buffer_offset_, count);
}

uint32_t RecordIoReader::word_at(int64_t offset) { return integer_at(as_bytes(view(offset, 4)), 0, 4); }

int64_t RecordIoReader::next_start(int64_t offset, int64_t end) {
  while (offset < end && (word_at(offset) != kMagic || word_at(offset + 4) >> kLengthBits > kFirst)) offset += 4;
  return offset;
}

/// Appends the parts of the record at `offset` to `record`, and returns where the record ends.
int64_t RecordIoReader::join_parts(int64_t offset, std::string& record) {
  for (bool first = true;; first = false) {
    const uint32_t part = word_at(offset + 4) >> kLengthBits;
    const int64_t length = word_at(offset + 4) & ((1U << kLengthBits) - 1);
    if (offset + 8 > file_.size()) throw InputError("the file is truncated in this record");
    if (word_at(offset) != kMagic || (!first && part != kMiddle && part != kLast)) {
      throw InputError("the record lacks its last part");
    }
    if (std::ssize(record) + length > kMaxImageBytes) {
      throw InputError("the record is longer than the limit of {}", format_bytes(kMaxImageBytes));
    }
    // The writer dropped the magic where it split the record.
    if (!first) record += kMagicBytes;
    for (const Range piece : chunks({offset + 8, offset + 8 + length}, kBufferBytes)) {
      const std::string_view data = view(piece.begin, 4 * ceil_div(piece.size(), 4));  // with its padding
      if (holds_magic(data)) throw InputError("the record's length is damaged");
      if (std::ssize(data) < piece.size()) throw InputError("the file is truncated in this record");
      record += data.substr(0, piece.size());
    }
    offset += 8 + 4 * ceil_div(length, 4);
    if (part == kWhole || part == kLast) return offset;
  }
}

std::optional<ImageRecord> RecordIoReader::next() {
  const int64_t end = std::min(range_.end, file_.size());
  for (;;) {
    if (expects_record_ && offset_ < file_.size() && next_start(offset_, offset_ + 4) != offset_) {
      expects_record_ = false;
      return ImageRecord{.offset = offset_, .problem = "the bytes here are not a record, so the file is damaged"};
    }
    offset_ = next_start(offset_, end);
    if (offset_ >= end) return std::nullopt;
    ImageRecord record{.offset = offset_};
    try {
      expects_record_ = false;
      offset_ += 4;
      offset_ = join_parts(record.offset, record.image);
      expects_record_ = true;
      take_label(record);
    } catch (const InputError& error) {
      return ImageRecord{.offset = record.offset, .problem = error.what()};
    }
    if (!record.image.empty()) return record;
  }
}

int64_t records_beyond_end(const Path& path) {
  const Path index = Path(path).replace_extension(".idx");
  std::error_code ignored;
  if (index == path || !std::filesystem::is_regular_file(index, ignored)) return 0;
  const int64_t size = PlainFile(path).size();
  int64_t beyond = 0;
  for (TableReader table(index, "the index"); table.next();) {
    if (table.fields().size() == 2 && parse_integer(table.fields()[1]).value_or(0) >= size) ++beyond;
  }
  return beyond;
}

}  // namespace throng
