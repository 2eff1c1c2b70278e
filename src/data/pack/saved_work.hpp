// Keeps the work of a pack that was cut off, and decides whether the next attempt may use it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/pack/bookmarks.hpp"
#include "data/pack/dataset_writer.hpp"
#include "data/pack/pack.hpp"

namespace throng::pack {

/// A file in the output folder of an unfinished pack that has saved anything. Its text changes whenever more is saved.
constexpr std::string_view kProgressName = ".pack-progress";

/// The state of a pack that has written everything and only has to publish it, so that its spool is no longer needed.
struct Written {
  Counts counts;
  Spread spread;
  Saved saved;
  std::vector<std::string> fingerprints;  ///< [outputs]
  std::vector<int64_t> stamp_sums;        ///< [sources] see Bookmark::stamp_sum
};

/// The spool's runs and the written shards describe themselves. A small file beside them, pack.json, says which sources
/// and options they belong to, and how many runs there must be. Every call is collective unless it says otherwise.
class SavedWork {
 public:
  /// Resumes the saved work if it belongs to these options and sources, and otherwise calls start_afresh().
  /// `files_digest` is Selector::digest().
  SavedWork(const Options& options, uint64_t files_digest, const std::vector<Source>& sources, Outputs outputs,
            const Communicator& ranks);

  /// Discards all saved work, and says why unless `reason` is empty.
  void start_afresh(const std::string& reason);

  int64_t attempt() const { return attempt_; }
  Path scratch() const { return outputs_[0]->scratch(); }
  const std::vector<Run>& runs() const { return runs_; }
  const Bookmarks& bookmarks() const { return bookmarks_; }
  const std::optional<Written>& written() const { return written_; }

  /// Adds the runs that each rank has sealed in this attempt, and their bookmarks. No more may follow.
  void add_runs(const std::vector<Run>& own_runs, const std::vector<Bookmark>& own_bookmarks);
  /// Saves `written`, with its stamp sums filled in, and removes the spool.
  void record_written(Written written);
  /// Not collective: any rank calls it when it has saved something new.
  void note_progress(std::string_view what) const;

 private:
  std::string try_to_resume(const std::string& state_text);
  void find_earlier_runs();
  void gather(const std::vector<Run>& own_runs, const std::vector<Bookmark>& own_bookmarks);
  void begin_attempt();
  void write_state(bool reading) const;

  Outputs outputs_;
  const Communicator& ranks_;
  int64_t sources_;
  std::string options_digest_;  ///< only rank 0 has the digests
  std::string files_digest_;
  std::string sources_digest_;
  int64_t attempt_ = 0;
  std::vector<Run> runs_;
  Bookmarks bookmarks_;
  std::optional<Written> written_;
};

/// Whether an unfinished pack has saved anything.
bool has_progress(const OutputFolder& out);
/// On rank 0. Removes the saved work and the staging folders, whether the pack is complete or given up.
void close_outputs(const Outputs& outputs);

}  // namespace throng::pack
