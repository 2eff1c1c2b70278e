// Where a sample's caption comes from, and what makes it bad: `pack --captions`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.hpp"
#include "io/shard_index.hpp"

namespace throng::pack {

/// No more of a caption's file is read. It leaves room for an encoding that is longer than UTF-8.
constexpr int64_t kMaxCaptionFileBytes = 4 * kMaxCaptionBytes;

struct CaptionOptions {
  bool wanted = false;
  /// For asking whether a source has captions: a column must be named like one, and a file must lie next to its image.
  bool only_obvious = false;
  std::string column;        ///< this and the next: a name in the header, or a number from 1; empty to infer it
  std::string image_column;  ///< of paths, or of a Parquet file's images
  char separator = 0;        ///< 0 to infer it
  std::string encoding;      ///< of text files that are neither UTF-8 nor UTF-16, or empty
};

/// How many samples are bad for their captions.
struct CaptionFaults {
  int64_t missing = 0;
  int64_t empty = 0;
  int64_t overlong = 0;
  int64_t not_utf8 = 0;

  /// Takes any bad sample's RawSample::problem.
  void count(std::string_view problem);
  int64_t total() const { return missing + empty + overlong + not_utf8; }
  /// "2 missing, 1 empty, 0 overlong, 0 not UTF-8"
  std::string describe() const;
};

/// These three return a caption as it is stored, without white space at its ends. If it is bad they throw an InputError
/// that gives only the reason, followed by any `detail` in brackets.
std::string checked_caption(std::optional<std::string_view> text, std::string_view detail = {});
std::string caption_in_file(std::string_view bytes, const CaptionOptions& options);
std::string caption_beside(const Path& image, const CaptionOptions& options);

bool is_caption_file(std::string_view name);

/// Which of a table's columns are named as captions usually are.
std::vector<size_t> named_like_captions(const std::vector<std::string>& names);
/// The columns that an option means by `wanted`: a name in any case, or a number from 1 to `count`.
std::vector<size_t> columns_called(const std::string& wanted, const std::vector<std::string>& names, size_t count);

/// The start of a caption on one line, for a message.
std::string shown_caption(std::string_view caption);

}  // namespace throng::pack
