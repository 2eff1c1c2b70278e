#include "data/pack/reading.hpp"

#include <xxhash.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "core/log.hpp"
#include "core/timer.hpp"
#include "data/pack/intake.hpp"
#include "data/pack/messages.hpp"

namespace throng::pack {
namespace {

/// A run is sealed when it is full, or after a quarter of the time that the attempt has taken, within these bounds.
constexpr double kLeastSaveInterval_s = 1;
constexpr double kMostSaveInterval_s = 60;

/// Thrown through a source's reader, to leave it early.
struct Interruption {};

/// A sample's "stamp" is a hash that shows whether it has changed. It has 31 bits, so that sums cannot overflow.
int64_t stamp_of(const Source& source, Position position, const RawSample& sample) {
  uint64_t stamp = XXH3_64bits_withSeed(&position, sizeof position, sample.file_stamp);
  const auto add = [&](const std::string& text) { stamp = XXH3_64bits_withSeed(text.data(), text.size(), stamp); };
  add(sample.name);
  add(sample.label);
  if (!sample.caption.empty()) add(sample.caption);
  if (source.kind == SourceKind::kCommand) {
    add(sample.bytes);
    add(sample.problem);
  }
  return static_cast<int64_t>(stamp >> 33);
}

using NewSampleVisitor = std::function<void(Position, int64_t stamp, RawSample&&)>;

/// Goes through a task's samples. Those that earlier attempts read add their stamps to `old_stamp_sum`, and the others
/// go to `visit_new`. Without a visitor no new sample is wanted, and no image of a folder or list is opened.
/// Throws an Interruption when `stop` is raised.
void visit_samples(const Job& job, const Task& task, const Bookmarks& bookmarks, StopFlag& stop, int64_t& old_stamp_sum,
                   const NewSampleVisitor& visit_new) {
  const Source& source = job.sources[task.source];
  const auto is_wanted = [&](int64_t piece) {
    if (!task.buckets.contains(bucket_of(piece))) return false;
    const int64_t samples_read = bookmarks.samples_read(task.source, piece);
    return source.kind == SourceKind::kCommand || (visit_new ? samples_read != Bookmark::kEnd : samples_read > 0);
  };
  const auto takes = [&, last_piece = int64_t{-1}, wanted = false](int64_t piece) mutable {
    if (stop.is_raised()) throw Interruption();
    if (std::exchange(last_piece, piece) != piece) wanted = is_wanted(piece);
    return wanted;
  };
  // introduce_sources() has spoken of the others, but could not run a command.
  const auto say = [&](const std::string& how) {
    if (source.kind == SourceKind::kCommand && task.source == 0) {
      log_from_any_rank(fmt::format("In {}, {}.", source.shown, how));
    }
  };
  const ReadRequest request{takes,
                            !visit_new,
                            [&] { return stop.is_raised(); },
                            job.password,
                            job.options.lists,
                            job.labels,
                            job.unused_label_files,
                            say,
                            job.options.captions};

  Position position{task.source, -1, 0};
  int64_t samples_read = 0;
  const Sink sink = [&](RawSample&& sample) {
    // The signal may have killed a `pipe:` command too, and a sample that was cut short so must not count as bad.
    if (stop.is_raised()) throw Interruption();
    if (sample.piece != position.piece) {
      position = {task.source, sample.piece, 0};
      samples_read = bookmarks.samples_read(task.source, sample.piece);
    }
    const int64_t stamp = stamp_of(source, position, sample);
    if (position.sample < samples_read) {
      old_stamp_sum += stamp;
    } else if (visit_new) {
      visit_new(position, stamp, std::move(sample));
    }
    ++position.sample;
  };
  read_source(source, request, sink);
}

/// Collective. Runs `work`, and returns whether it was interrupted on any rank. One rank's error stops the others.
bool run_interruptibly(const Communicator& ranks, StopFlag& stop, const std::function<void()>& work) {
  int64_t interrupted = 0;
  ranks.agree([&] {
    try {
      work();
    } catch (const Interruption&) {
      interrupted = 1;
    } catch (const std::exception&) {
      stop.raise();
      throw;
    }
  });
  return ranks.all_reduce(interrupted, Reduction::kMax) > 0;
}

/// Reads one rank's tasks into runs, each sealed with the bookmarks that have moved since the one before.
class TaskReader {
 public:
  TaskReader(const Job& job, const SavedWork& work, StopFlag& stop)
      : job_(job),
        work_(work),
        stop_(stop),
        writer_(work.scratch(), {work.attempt(), job.ranks.rank()}, job.options.shard_bytes / 2),
        intake_(job.options, job.sources, writer_, attempt_folder(work.scratch(), work.attempt()), job.ranks,
                job.threads) {}

  void read(const std::vector<Task>& tasks) {
    Progress progress("reading, per mille", 1000);
    try {
      for (size_t done = 0; done < tasks.size(); ++done) {
        read(tasks[done], [&](double within_task) {
          const double part = (static_cast<double>(done) + within_task) / static_cast<double>(tasks.size());
          progress.update(std::clamp<int64_t>(static_cast<int64_t>(1000 * part), 0, 999),
                          fmt::format("{} images{}", samples_, job_.ranks.size() > 1 ? " on rank 0" : ""));
        });
      }
    } catch (const Interruption&) {
      save();
      writer_.finish_sealing();
      throw;
    } catch (const std::exception&) {
      writer_.finish_sealing();  // or it could note its progress after the failed pack has cleared its folder
      throw;
    }
    save();
    writer_.finish_sealing();
  }

  const std::vector<Run>& runs() const { return writer_.runs(); }
  const Bookmarks& saved_bookmarks() const { return saved_; }
  /// The number of a `pipe:` source whose output differs from what an earlier attempt read, or -1.
  int64_t changed_source() const { return changed_source_; }
  const Intake& intake() const { return intake_; }

 private:
  void read(const Task& task, const std::function<void(double)>& show_progress) {
    const Bookmarks& earlier = work_.bookmarks();
    const bool is_command = job_.sources[task.source].kind == SourceKind::kCommand;
    int64_t old_stamp_sum = 0;
    // The samples that earlier attempts read from a command all come first, so their stamps are complete by now.
    const auto check_command = [&, expected = earlier.stamp_sum(task.source)] {
      if (!is_command || old_stamp_sum == expected) return;
      changed_source_ = task.source;
      stop_.raise();
      throw Interruption();
    };
    visit_samples(job_, task, earlier, stop_, old_stamp_sum, [&](Position position, int64_t stamp, RawSample&& sample) {
      check_command();
      move_bookmark({task, position.piece, position.sample + 1, sample.progress, stamp});
      if (++samples_ % 64 == 0) show_progress(sample.progress);
      intake_.add(position, std::move(sample));
      save_if_due();
    });
    if (is_command && stop_.is_raised()) throw Interruption();
    check_command();
    if (earlier.remainders(task.source).empty()) return;
    move_bookmark({.task = task, .piece = Bookmark::kEnd});
    save_if_due();
  }

  void move_bookmark(Bookmark bookmark) {
    if (moved_.empty() || moved_.back().task.source != bookmark.task.source) return moved_.push_back(bookmark);
    bookmark.stamp_sum += moved_.back().stamp_sum;
    moved_.back() = bookmark;
  }

  void save_if_due() {
    const double interval_s = std::clamp(saved_at_s_ / 4, kLeastSaveInterval_s, kMostSaveInterval_s);
    if (writer_.is_full(intake_.pending_bytes()) || clock_.seconds() - saved_at_s_ > interval_s) save();
  }

  void save() {
    if (moved_.empty()) return;
    intake_.drain();
    const std::string progress =
        fmt::format("rank {} has saved {} samples in {} runs", job_.ranks.rank(), samples_, runs().size() + 1);
    writer_.start_sealing(as_text(std::as_bytes(std::span(moved_))),
                          [this, progress] { work_.note_progress(progress); });
    for (const Bookmark& bookmark : std::exchange(moved_, {})) saved_.add(bookmark);
    saved_at_s_ = clock_.seconds();
  }

  const Job& job_;
  const SavedWork& work_;
  StopFlag& stop_;
  RunWriter writer_;
  Intake intake_;
  std::vector<Bookmark> moved_;  ///< the bookmarks that have advanced since the last run was sealed
  Bookmarks saved_;
  int64_t samples_ = 0;
  int64_t changed_source_ = -1;
  Stopwatch clock_;
  double saved_at_s_ = 0;
};

}  // namespace

ReadingResult check_files(const Job& job, const Bookmarks& bookmarks, StopFlag& stop) {
  std::vector<int64_t> checked;
  for (int64_t source = 0; source < std::ssize(job.sources); ++source) {
    const SourceKind kind = job.sources[source].kind;
    if ((kind == SourceKind::kFolder || kind == SourceKind::kList) && bookmarks.is_begun(source)) {
      checked.push_back(source);
    }
  }
  if (checked.empty()) return {};
  std::vector<int64_t> stamp_sums(checked.size());
  const bool stopped = run_interruptibly(job.ranks, stop, [&] {
    for (size_t i = 0; i < checked.size(); ++i) {
      visit_samples(job, even_share(checked[i], job.ranks.rank(), job.ranks.size()), bookmarks, stop, stamp_sums[i],
                    {});
    }
  });
  if (stopped) return {.stopped = true};
  job.ranks.all_reduce(host_buffer(stamp_sums), Reduction::kSum);
  for (size_t i = 0; i < checked.size(); ++i) {
    if (stamp_sums[i] != bookmarks.stamp_sum(checked[i])) return {.changed_source = job.sources[checked[i]].shown};
  }
  return {};
}

ReadingResult read_sources(const Job& job, SavedWork& work, StopFlag& stop) {
  const Communicator& ranks = job.ranks;
  TaskReader reader(job, work, stop);
  const bool stopped = run_interruptibly(
      ranks, stop, [&] { reader.read(deal_tasks(job.sources, work.bookmarks(), ranks.rank(), ranks.size())); });
  if (!stopped) reader.intake().finish(ranks);
  work.add_runs(reader.runs(), reader.saved_bookmarks().all());
  const int64_t changed = ranks.all_reduce(reader.changed_source(), Reduction::kMax);
  return {stopped, changed >= 0 ? job.sources[changed].shown : ""};
}

}  // namespace throng::pack
