// The samples that `pack` could not take. There may be millions, so each rank keeps its own in a scratch file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/pack/spool.hpp"

namespace throng::pack {

class BadSamples {
 public:
  BadSamples(Path scratch, const Communicator& ranks);

  /// Pieces rise.
  void add(Piece piece, std::string_view name, std::string_view reason);
  int64_t own_count() const { return count_; }

  struct Summary {
    int64_t count = 0;
    std::string commonest_reason;  ///< without its particulars; on rank 0
    int64_t with_that_reason = 0;
  };

  /// Collective. Rank 0 logs the first `most_shown` in source order, and unless `copy` is empty writes all there.
  Summary report(int64_t most_shown, const Path& copy);

 private:
  struct Extent {
    Piece piece;
    int64_t rank;
    Range bytes;
  };

  Path file_of(int64_t rank) const;

  Path scratch_;
  const Communicator& ranks_;
  PlainFile file_;
  std::vector<Extent> extents_;
  int64_t count_ = 0;
};

}  // namespace throng::pack
