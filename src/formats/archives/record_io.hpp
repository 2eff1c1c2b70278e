// MXNet's RecordIO files of images, in insightface's layout and the flat one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/partition.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng {

bool looks_like_record_io(Bytes head);

struct ImageRecord {
  int64_t offset = 0;  ///< in the file
  int64_t label = 0;
  std::string image;
  std::string problem;  ///< why there is no image and label here, or empty
};

/// Gives the images whose records start in `range`, which begins at a multiple of 4 bytes. The format's marker never
/// occurs inside a record, so reading can start anywhere and go on after damage, and needs no index. Ranges that
/// partition the file give each record, and each damaged stretch, once.
class RecordIoReader {
 public:
  RecordIoReader(const PlainFile& file, Range range);

  /// Passes over the records that hold no image, which are metadata.
  std::optional<ImageRecord> next();

 private:
  std::string_view view(int64_t offset, int64_t count);
  uint32_t word_at(int64_t offset);
  int64_t next_start(int64_t offset, int64_t end);
  int64_t join_parts(int64_t offset, std::string& record);

  const PlainFile& file_;
  Range range_;
  int64_t offset_;
  bool expects_record_;  ///< whether a record has to start at `offset_`
  std::string buffer_;
  int64_t buffer_offset_ = 0;
};

/// How many records the .idx file beside `path` places beyond the end of `path`. 0 without one.
int64_t records_beyond_end(const Path& path);

}  // namespace throng
