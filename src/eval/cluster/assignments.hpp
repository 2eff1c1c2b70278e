// What is known of each row between two passes. It lies in scratch files, so that memory does not grow with the rows.
#pragma once

#include <cmath>
#include <memory>
#include <span>
#include <vector>

#include "core/partition.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng {

struct Assignment {
  static constexpr int64_t kNone = -1;

  int64_t centroid = kNone;  ///< the nearest
  double score = -HUGE_VAL;  ///< the row's cosine to it
  double bound = -HUGE_VAL;  ///< no other centroid scores more
};

/// The assignments of one rank's rows. A pass reads the old ones while it appends the new.
class Assignments {
 public:
  /// The files are created as `scratch`, which no other process may use, and are unlinked at once.
  Assignments(int64_t first_row, Path scratch) : first_row_(first_row), scratch_(std::move(scratch)) {}

  /// As the last pass left them; before the first, no row has a centroid.
  std::vector<Assignment> read(Range rows) const {
    std::vector<Assignment> some(rows.size());
    if (old_) old_->read((rows.begin - first_row_) * sizeof(Assignment), std::as_writable_bytes(std::span(some)));
    return some;
  }

  void begin_pass() {
    new_ = std::make_unique<PlainFile>(scratch_, PlainFile::Mode::kCreate);
    std::filesystem::remove(scratch_);
  }
  void append(std::span<const Assignment> next) { new_->append(std::as_bytes(next)); }
  void end_pass() { old_ = std::move(new_); }

 private:
  int64_t first_row_;
  Path scratch_;
  std::unique_ptr<PlainFile> old_;
  std::unique_ptr<PlainFile> new_;
};

}  // namespace throng
