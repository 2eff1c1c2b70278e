// How far the sources have been read, and which ranks read the rest.
//
// Each piece of a source falls into one of kSlots slots, and neighbouring pieces into distant ones. So a range of slots
// is an even share of a source, although nobody knows how many pieces the source has.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <vector>

#include "core/partition.hpp"
#include "data/pack/sources/source.hpp"

namespace throng::pack {

constexpr int64_t kSlots = 1 << 16;
int64_t slot_of(int64_t piece);

/// What one rank reads of one source, in the order of the pieces.
struct Task {
  int64_t source = 0;
  Range slots;
};

/// Says that of a task's pieces, those before `piece` are in the spool, and the first `samples` of that one.
struct Bookmark {
  static constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

  Task task;
  int64_t piece = 0;  ///< kEnd when the task is finished
  int64_t samples = 0;
  double progress = 0;    ///< from 0 to 1, roughly
  int64_t stamp_sum = 0;  ///< of the samples since the task's last bookmark, to notice that a source has changed
};

/// The bookmarks of all earlier attempts, whose tasks may overlap.
class Bookmarks {
 public:
  void add(const Bookmark& bookmark);
  /// One for each task.
  std::vector<Bookmark> all() const;

  /// How many of a piece's first samples are in the spool; Bookmark::kEnd for all of them.
  int64_t samples_read(int64_t source, int64_t piece) const;
  int64_t stamp_sum(int64_t source) const;
  bool is_begun(int64_t source) const { return by_source_.contains(source); }

  struct Remainder {
    Range slots;
    double unread = 0;  ///< the share of the whole source that these slots have left
  };
  /// The unfinished slots of a source, in rising order.
  std::vector<Remainder> remainders(int64_t source) const;

 private:
  const std::vector<Bookmark>& of(int64_t source) const;

  std::map<int64_t, std::vector<Bookmark>> by_source_;
};

/// This rank's share of a source that all ranks read.
Task even_share(int64_t source, int rank, int ranks);

/// This rank's tasks, in the order of the sources. What is left of the sources of one kind is laid end to end and cut
/// into equal parts, so that a rank opens few archives and shares two at most. All ranks share a source of unknown
/// size. A command runs on one rank, also if it is finished, since only its output can show that it is still the same
/// source.
std::vector<Task> deal_tasks(const std::vector<Source>& sources, const Bookmarks& bookmarks, int rank, int ranks);

}  // namespace throng::pack
