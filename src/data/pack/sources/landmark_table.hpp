// Reads the file of `pack --landmarks`, whose rows hold a name, ten coordinates, and perhaps a detector's score.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>

#include "comm/communicator.hpp"
#include "data/augment/alignment.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng::pack {

/// Keeps 16 bytes a row in memory, and the coordinates in a scratch file.
class LandmarkTable {
 public:
  /// Collective. Refuses a malformed row, and a name that has two different rows.
  LandmarkTable(const Path& path, const Path& scratch, const Communicator& ranks);

  /// For "a/b/c.jpg", tries that, then "b/c.jpg", then "c.jpg", each also without its extension. Safe on any thread.
  std::optional<Landmarks> find(std::string_view name) const;

 private:
  struct Entry {
    uint64_t name_hash;
    int64_t row;
  };

  void read(const Path& path, PlainFile* copy);
  void refuse_conflicts(const Path& path) const;
  Landmarks at(int64_t row) const;

  std::deque<Entry> entries_;             ///< sorted by hash; a deque, since a vector would double as it grows
  std::optional<PlainFile> coordinates_;  ///< [rows, 10] fp32
};

}  // namespace throng::pack
