// Records how far the sources have been read, and decides which ranks read the rest.
//
// Each piece of a source (see ReadRequest) falls into one of kBuckets buckets, and neighbouring pieces into distant
// ones. So a range of buckets is an even share of a source, even if the number of its pieces is not known.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <vector>

#include "core/partition.hpp"
#include "data/pack/sources/source.hpp"

namespace throng::pack {

constexpr int64_t kBuckets = 1 << 16;
int64_t bucket_of(int64_t piece);

/// What one rank reads of one source: the pieces that fall into `buckets`, in ascending order.
struct Task {
  int64_t source = 0;
  Range buckets;
};

/// Records that a task's pieces before `piece` are in the spool, and so are the first `samples` samples of `piece`.
struct Bookmark {
  static constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

  Task task;
  int64_t piece = 0;  ///< kEnd when the task is finished
  int64_t samples = 0;
  double progress = 0;    ///< roughly how much of the task is done, from 0 to 1
  int64_t stamp_sum = 0;  ///< the hashes of the samples since the task's last bookmark, added up to detect changes
};

/// The bookmarks of all earlier attempts, whose tasks may overlap.
class Bookmarks {
 public:
  void add(const Bookmark& bookmark);
  /// The furthest bookmark of each task.
  std::vector<Bookmark> all() const;

  /// How many of a piece's first samples are in the spool; Bookmark::kEnd for all of them.
  int64_t samples_read(int64_t source, int64_t piece) const;
  int64_t stamp_sum(int64_t source) const;
  bool is_begun(int64_t source) const { return by_source_.contains(source); }

  struct Remainder {
    Range buckets;
    double unread = 0;  ///< the fraction of the whole source that is still unread in these buckets
  };
  /// The unfinished ranges of a source's buckets, in ascending order.
  std::vector<Remainder> remainders(int64_t source) const;

 private:
  const std::vector<Bookmark>& of(int64_t source) const;

  std::map<int64_t, std::vector<Bookmark>> by_source_;
};

/// This rank's share of a source that all ranks read.
Task even_share(int64_t source, int rank, int ranks);

/// This rank's tasks, in the order of the sources. The unread parts of the sources of one kind are laid end to end and
/// cut into equal shares, so that a rank opens few archives and shares at most two. All ranks share a source of unknown
/// size. A `pipe:` command runs on one rank, even if it was read to its end before, since only its output can show that
/// the source has not changed.
std::vector<Task> deal_tasks(const std::vector<Source>& sources, const Bookmarks& bookmarks, int rank, int ranks);

}  // namespace throng::pack
