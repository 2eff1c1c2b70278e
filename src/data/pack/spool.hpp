// The spool holds the samples between their sources and the shards. Each sample has a pseudo-random key, and a data set
// is its samples in the order of their keys.
//
// A rank collects samples in memory, sorts them by key, and appends them to its scratch file as a "run". A run holds
// all that is known of its samples, and is valid only once it is "sealed" by a checksum at its end. So after a kill,
// any number of ranks can use the sealed runs, whichever ranks wrote them.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/pack/manifest.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng::pack {

/// Identifies a scratch file by the attempt (one start of the program) and the rank that wrote it.
struct Writer {
  int64_t attempt = 0;
  int64_t rank = 0;

  auto operator<=>(const Writer&) const = default;
};

/// Starts a run. Its records, bad samples' lines, manifest and note follow in this order, and then the seal.
struct RunHeader {
  int64_t record_bytes = 0;
  int64_t bad_line_bytes = 0;
  int64_t manifest_bytes = 0;
  int64_t note_bytes = 0;  ///< the note is the caller's: `pack` keeps its bookmarks there
  uint64_t manifest_checksum = 0;
  int64_t images = 0;
  int64_t bad_samples = 0;
  int64_t weight = 0;       ///< the bytes of memory that the images take as their shards are written
  int64_t most_pixels = 0;  ///< of the largest image
};

struct Run {
  Writer writer;
  int64_t offset = 0;  ///< of the records in the writer's file
  RunHeader header;
};

/// The sum of one field of the runs' headers.
int64_t sum_of(const std::vector<Run>& runs, int64_t RunHeader::* field);

/// An image in a run. The views last until the reader moves on.
struct Record {
  uint64_t key = 0;
  int64_t arrival = 0;  ///< how many images were added to the run before this one
  std::string_view name;
  std::string_view bytes;  ///< the image, and in a pack with captions what append_caption() added
};

/// A caption travels from its source to its shard at the end of its image's bytes, followed by its size.
void append_caption(std::string& image, std::string_view caption);
/// Undoes that: shortens `bytes` to the image, and returns the caption.
std::string_view take_caption(Bytes& bytes);

/// The folder of one attempt's scratch files.
Path attempt_folder(const Path& scratch, int64_t attempt);
Path spool_file(const Path& scratch, Writer writer);
/// The writers of all spool files under `scratch`, in ascending order.
std::vector<Writer> find_writers(const Path& scratch);
/// Removes what else the attempts have left in their folders, such as half-written shards.
void remove_all_but_spool(const Path& scratch);

/// Writes one rank's runs. Within a source, samples must be added in ascending order of position.
class RunWriter {
 public:
  RunWriter(const Path& scratch, Writer writer, int64_t run_bytes);

  void add(Position position, uint64_t key, const std::string& class_key, std::string_view name, Bytes bytes,
           int64_t pixels, int64_t stored_row = kNoStoredRow);
  /// `line` describes a bad sample, and ends with a newline.
  void add_bad(Position position, std::string_view line);
  /// Whether it is time to seal(), given that `more_bytes` are still to be added.
  bool is_full(int64_t more_bytes = 0) const;
  /// Writes what has been added as a run, with the caller's `note`. On return it is on the disk.
  void seal(std::string_view note = {});
  /// The same, but another thread waits for the disk and then calls `when_sealed`. Samples may be added meanwhile.
  void start_sealing(std::string_view note, std::function<void()> when_sealed);
  /// Waits for that thread, and throws its error. Only then are all of runs() on the disk.
  void finish_sealing();

  const std::vector<Run>& runs() const { return runs_; }

 private:
  struct Waiting {
    uint64_t key;
    Range bytes;  ///< where the record lies in records_
  };

  std::vector<Manifest::Mark> sort_records();
  void write_records();

  Path path_;
  Writer writer_;
  int64_t run_bytes_;
  std::optional<PlainFile> file_;
  std::vector<Run> runs_;

  // The run that is being collected.
  RunHeader header_;
  ManifestBuilder manifest_;
  std::string records_;
  std::vector<Waiting> waiting_;
  std::string bad_lines_;

  std::future<void> sealing_;  ///< last, so that its thread ends before the file is closed
};

/// Returns the sealed runs of a writer's file, up to the first that a kill cut short. Appends their notes to `notes`.
std::vector<Run> find_runs(const Path& scratch, Writer writer, std::string& notes);

/// Reads runs, and opens each file once.
class SpoolReader {
 public:
  explicit SpoolReader(Path scratch);

  Manifest manifest(const Run& run);
  /// Reads a range of the run's lines about bad samples, counted from the first line's start.
  std::string bad_lines(const Run& run, Range bytes);

  /// Iterates over a run's records in the order of their keys, through a buffer that is a small fraction of the run.
  class Records {
   public:
    /// Begins at the first key that is not below `first_key`.
    Records(SpoolReader& spool, const Run& run, uint64_t first_key);

    /// The current record, or nothing at the end of the run.
    const std::optional<Record>& current() const { return current_; }
    void advance();

   private:
    std::string_view take(int64_t bytes);

    SpoolReader* spool_;
    const PlainFile* file_;
    int64_t start_;  ///< of the run's records in the file
    Range unread_;   ///< the part of the file that is not yet in buffer_
    int64_t read_bytes_;
    std::vector<char> buffer_;
    int64_t taken_ = 0;  ///< how many bytes of buffer_ have been consumed
    std::optional<Record> current_;
  };

 private:
  const PlainFile& file(const Run& run);
  [[noreturn]] void refuse_damage() const;

  Path scratch_;
  std::map<Writer, PlainFile> files_;
};

}  // namespace throng::pack
