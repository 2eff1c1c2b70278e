// Reads the rows that are clustered, a few at a time. None is kept from one pass to the next.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "search/embeddings.hpp"
#include "search/resident_search.hpp"

namespace throng {

class RowStream {
 public:
  RowStream(const Embeddings& source, const ResidentPlan& plan, const Communicator& ranks, const Device& device);

  const Embeddings& source() const { return source_; }
  /// This rank's rows.
  Range share() const { return share_; }
  /// The most rows of a round.
  int64_t round_rows() const { return buffer_.rows; }
  /// Walks over the share in rounds, and shows the progress under `title`. All ranks have equally many rounds, so
  /// `visit` may communicate, and may be given an empty range.
  void for_each_round(const std::string& title, const std::function<void(Range rows)>& visit) const;

  /// Returns [rows, dimensions] fp32 or fp64 on the host, which is valid until the next read.
  Buffer read(Range rows) const;
  /// Gives `visit` the direction (fixed_point.hpp) of each of `rows`, which may be anyone's, with its index there.
  void read_directions(std::span<const int64_t> rows,
                       const std::function<void(size_t index, std::span<const int32_t> direction)>& visit) const;

 private:
  const Embeddings& source_;
  Range share_;
  int64_t rounds_;
  Array buffer_;  ///< [round rows, dimensions], in staging memory
};

}  // namespace throng
