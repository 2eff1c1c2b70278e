// Looks up the rows of `pack --landmarks` by their names.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "comm/communicator.hpp"
#include "data/pack/sources/landmark_rows.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng::pack {

/// Keeps 17 bytes a row in memory, and the coordinates in a scratch file.
class LandmarkTable {
 public:
  /// Collective. Refuses a malformed row, and a name that has two different rows.
  LandmarkTable(const Path& path, const std::string& columns, const Path& scratch, const Communicator& ranks);

  /// For "a/b/c.jpg", tries that, then "b/c.jpg", then "c.jpg", each also without its extension. Safe on any thread.
  std::optional<Landmarks> find(std::string_view name) const;
  /// Collective. Warns if find() has given one row to images of different names.
  void warn_of_shared_rows(const Communicator& ranks) const;

 private:
  struct Entry {
    uint64_t name_hash;
    int64_t row;
  };

  void read(const LandmarkRows& rows, PlainFile* copy);
  void refuse_conflicts(const LandmarkRows& rows) const;
  void note_user(int64_t row, std::string_view name) const;
  Landmarks at(int64_t row) const;

  std::deque<Entry> entries_;             ///< sorted by hash; a deque, since a vector would double as it grows
  std::optional<PlainFile> coordinates_;  ///< [rows, 10] fp32
  mutable std::vector<uint8_t> users_;    ///< [rows] 0, a hash of the name that took the row, or kShared
};

}  // namespace throng::pack
