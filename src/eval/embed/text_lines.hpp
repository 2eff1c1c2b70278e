// A text file that a user wrote, with an item on each line: captions, templates or class names.
#pragma once

#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "io/shard_index.hpp"

namespace throng {

/// The lines that are not blank, in UTF-8 and without the white space at their ends.
struct TextLines {
  std::string file;  ///< for messages
  StringTable texts;
  std::vector<int64_t> numbers;  ///< [lines] where each stands in the file, from 1

  /// Takes any encoding and line ends that decode_text() does. `what` is the items, as in "captions". Throws an
  /// InputError if there are none, or if `bytes` are no text.
  static TextLines parse(std::string_view bytes, const std::string& file, std::string_view what);
  /// Rank 0 reads the file, which may be a pipe, and every rank gets all of its lines. Collective.
  static TextLines read(const Path& path, std::string_view what, const Communicator& ranks);

  int64_t size() const { return texts.size(); }
  /// "names.txt, line 12"
  std::string locate(int64_t index) const;
  /// The line without the quotes in which a spreadsheet, or a program's list of strings, puts it.
  std::string unquoted(int64_t index) const;
};

/// `text` without enclosing quotes, and with the doubled ones inside them single. Other text comes back as it is.
std::string without_quotes(std::string_view text);

/// `text` in quotes for a message: on one line, and shortened if it is long.
std::string in_quotes(std::string_view text);

}  // namespace throng
