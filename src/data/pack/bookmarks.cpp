#include "data/pack/bookmarks.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

namespace throng::pack {
namespace {

/// A task's progress is only rough, so at least this fraction of it counts as unread until it is finished.
constexpr double kLeastUnread = 0.01;

/// A range of a source's buckets that is not yet finished.
struct Portion {
  Task task;
  double size;  ///< how much is unread, in the unit of Source::size
};

/// Adds this rank's equal part of `portions` to `tasks`.
void deal_portions(const std::vector<Portion>& portions, int rank, int ranks, std::vector<Task>& tasks) {
  double total = 0;
  for (const Portion& portion : portions) total += portion.size;
  double before = 0;
  for (const Portion& portion : portions) {
    const Task& task = portion.task;
    // The bucket at which rank r's part begins. Neighbouring ranks compute the same value, so no gap is left.
    const auto cut = [&](int r) {
      const double share = r == ranks ? 1 : std::clamp((total * r / ranks - before) / portion.size, 0.0, 1.0);
      return task.buckets.begin + std::llround(share * static_cast<double>(task.buckets.size()));
    };
    const Range mine{cut(rank), cut(rank + 1)};
    before += portion.size;
    if (mine.empty()) continue;
    // Any buckets between two portions of one source are finished, so one pass over it serves both.
    if (tasks.empty() || tasks.back().source != task.source) tasks.push_back({task.source, mine});
    tasks.back().buckets.end = mine.end;
  }
}

}  // namespace

/// Reverses the piece's low bits, so that pieces 0, 1, 2 and 3 lie at 0, 1/2, 1/4 and 3/4 of the buckets.
int64_t bucket_of(int64_t piece) {
  int64_t bucket = 0;
  for (int64_t bit = kBuckets / 2; bit > 0 && piece > 0; bit /= 2, piece /= 2) bucket += piece % 2 * bit;
  return bucket;
}

void Bookmarks::add(const Bookmark& bookmark) {
  std::vector<Bookmark>& known = by_source_[bookmark.task.source];
  const auto same =
      std::ranges::find(known, bookmark.task.buckets, [](const Bookmark& one) { return one.task.buckets; });
  if (same == known.end()) return known.push_back(bookmark);
  const int64_t stamp_sum = same->stamp_sum + bookmark.stamp_sum;
  if (std::pair(same->piece, same->samples) < std::pair(bookmark.piece, bookmark.samples)) *same = bookmark;
  same->stamp_sum = stamp_sum;
}

std::vector<Bookmark> Bookmarks::all() const {
  std::vector<Bookmark> all;
  for (const auto& [source, known] : by_source_) all.insert(all.end(), known.begin(), known.end());
  return all;
}

const std::vector<Bookmark>& Bookmarks::of(int64_t source) const {
  static const std::vector<Bookmark> kNone;
  return is_begun(source) ? by_source_.at(source) : kNone;
}

int64_t Bookmarks::samples_read(int64_t source, int64_t piece) const {
  const int64_t bucket = bucket_of(piece);
  int64_t samples = 0;
  for (const Bookmark& bookmark : of(source)) {
    if (!bookmark.task.buckets.contains(bucket) || bookmark.piece < piece) continue;
    samples = std::max(samples, bookmark.piece == piece ? bookmark.samples : Bookmark::kEnd);
  }
  return samples;
}

int64_t Bookmarks::stamp_sum(int64_t source) const {
  int64_t sum = 0;
  for (const Bookmark& bookmark : of(source)) sum += bookmark.stamp_sum;
  return sum;
}

std::vector<Bookmarks::Remainder> Bookmarks::remainders(int64_t source) const {
  std::set<int64_t> ends{kBuckets};
  for (const Bookmark& bookmark : of(source)) ends.insert({bookmark.task.buckets.begin, bookmark.task.buckets.end});
  ends.erase(0);
  std::vector<Remainder> remainders;
  for (Range buckets; const int64_t end : ends) {
    buckets = {buckets.end, end};
    double unread = 1;
    for (const Bookmark& bookmark : of(source)) {
      if (!bookmark.task.buckets.contains(buckets.begin)) continue;
      unread = std::min(unread, bookmark.piece == Bookmark::kEnd ? 0 : std::max(1 - bookmark.progress, kLeastUnread));
    }
    if (unread > 0) remainders.push_back({buckets, unread * static_cast<double>(buckets.size()) / kBuckets});
  }
  return remainders;
}

Task even_share(int64_t source, int rank, int ranks) {
  // Rotating the ranks by the source's number keeps the first pieces of many small sources from all going to rank 0.
  return {source, Partition(kBuckets, ranks)[(rank + source) % ranks]};
}

std::vector<Task> deal_tasks(const std::vector<Source>& sources, const Bookmarks& bookmarks, int rank, int ranks) {
  std::vector<Task> tasks;
  std::map<SourceKind, std::vector<Portion>> portions;
  for (int64_t source = 0, commands = 0; source < std::ssize(sources); ++source) {
    if (sources[source].kind == SourceKind::kCommand) {
      if (commands++ % ranks == rank) tasks.push_back({source, {0, kBuckets}});
    } else if (sources[source].size > 0) {
      for (const auto& [buckets, unread] : bookmarks.remainders(source)) {
        portions[sources[source].kind].push_back(
            {{source, buckets}, unread * static_cast<double>(sources[source].size)});
      }
    } else if (!bookmarks.remainders(source).empty()) {
      tasks.push_back(even_share(source, rank, ranks));
    }
  }
  for (const auto& [kind, of_one_kind] : portions) deal_portions(of_one_kind, rank, ranks, tasks);
  std::ranges::sort(tasks, {}, &Task::source);
  return tasks;
}

}  // namespace throng::pack
