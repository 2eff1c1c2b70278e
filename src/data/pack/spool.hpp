// The spool holds the samples between their sources and the shards. Each sample has a pseudo-random key, and a data set
// is its samples in the order of their keys.
//
// A rank collects samples in memory, sorts them by key, and appends them to its scratch file as a "run". A run says
// all that is known of its samples, and counts only once it is sealed. So whatever ranks come after a kill can use the
// sealed runs, whoever wrote them.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/bytes/plain_file.hpp"
#include "io/shard_index.hpp"

namespace throng::pack {

/// Where a sample lies in the sources. Positions sort as the sources do.
struct Position {
  int64_t source = 0;
  int64_t piece = 0;
  int64_t sample = 0;  ///< within the piece, counting the bad ones too

  auto operator<=>(const Position&) const = default;
};

/// Names a scratch file. An attempt is one start of the program.
struct Writer {
  int64_t attempt = 0;
  int64_t rank = 0;

  auto operator<=>(const Writer&) const = default;
};

/// Opens a run, whose four parts follow in this order. The seal comes last.
struct RunHeader {
  int64_t record_bytes = 0;
  int64_t bad_line_bytes = 0;
  int64_t manifest_bytes = 0;
  int64_t note_bytes = 0;
  uint64_t manifest_checksum = 0;
  int64_t images = 0;
  int64_t bad_samples = 0;
  int64_t weight = 0;  ///< the bytes of memory that the images take as their shards are written
  int64_t most_pixels = 0;
};

struct Run {
  Writer writer;
  int64_t offset = 0;  ///< of the records in the writer's file
  RunHeader header;
};

/// The sum of one field of the runs' headers.
int64_t sum_of(const std::vector<Run>& runs, int64_t RunHeader::* field);

/// What a run holds beside its images, which "arrive" in the order of the sources.
struct Manifest {
  /// Neighbouring samples of one piece.
  struct Stretch {
    Position first;
    int64_t images = 0;
    int64_t bad_line_bytes = 0;
  };
  /// Lets a reader begin in the middle of the records.
  struct Mark {
    uint64_t key = 0;
    int64_t offset = 0;
  };

  std::vector<Stretch> stretches;  ///< by arrival
  StringTable class_keys;
  std::vector<int32_t> classes;  ///< [images] by arrival: places in class_keys
  std::vector<Mark> marks;
};

/// An image in a run. The views last until the reader moves on.
struct Record {
  uint64_t key = 0;
  int64_t arrival = 0;
  std::string_view name;
  std::string_view bytes;
};

/// The folder of one attempt's scratch files.
Path attempt_folder(const Path& scratch, int64_t attempt);
Path spool_file(const Path& scratch, Writer writer);
/// Of all the spool files under `scratch`, in rising order.
std::vector<Writer> find_writers(const Path& scratch);
/// Removes what else the attempts have left in their folders, such as half-written shards.
void remove_all_but_spool(const Path& scratch);

/// One rank's side of filling the spool. Positions rise within a source.
class RunWriter {
 public:
  RunWriter(const Path& scratch, Writer writer, int64_t run_bytes);

  void add(Position position, uint64_t key, const std::string& class_key, std::string_view name, Bytes bytes,
           int64_t pixels);
  /// `line` describes a bad sample, and ends with a newline.
  void add_bad(Position position, std::string_view line);
  /// Whether it is time to seal(), if `more_bytes` are on their way.
  bool is_full(int64_t more_bytes = 0) const;
  /// Writes what has been added as a run, with the caller's `note`. On return it is on the disk.
  void seal(std::string_view note = {});

  const std::vector<Run>& runs() const { return runs_; }

 private:
  struct Waiting {
    uint64_t key;
    Range bytes;  ///< where the record lies in records_
  };

  Manifest::Stretch& stretch_of(Position position);
  void sort_records();
  void write_records();

  Path path_;
  Writer writer_;
  int64_t run_bytes_;
  std::optional<PlainFile> file_;
  std::vector<Run> runs_;

  // The run in the making.
  RunHeader header_;
  Manifest manifest_;
  std::unordered_map<std::string, int32_t> class_numbers_;
  std::string records_;
  std::vector<Waiting> waiting_;
  std::string bad_lines_;
};

/// The sealed runs of one writer's file, up to the first that a kill left unfinished, and their notes end to end.
std::vector<Run> find_runs(const Path& scratch, Writer writer, std::string& notes);

/// Reads runs, and opens each file once.
class SpoolReader {
 public:
  explicit SpoolReader(Path scratch);

  Manifest manifest(const Run& run);
  /// `bytes` count from the start of the run's lines.
  std::string bad_lines(const Run& run, Range bytes);

  /// Goes through a run's records in the order of their keys, with a buffer of a small share of the run.
  class Records {
   public:
    /// Begins at the first key that is not below `first_key`.
    Records(SpoolReader& spool, const Run& run, uint64_t first_key);

    /// Empty at the end.
    const std::optional<Record>& present() const { return present_; }
    void advance();

   private:
    std::string_view take(int64_t bytes);

    SpoolReader* spool_;
    const PlainFile* file_;
    Range unread_;
    int64_t read_bytes_;
    std::vector<char> buffer_;
    int64_t taken_ = 0;  ///< of buffer_
    std::optional<Record> present_;
  };

 private:
  const PlainFile& file(const Run& run);
  [[noreturn]] void refuse_damage() const;

  Path scratch_;
  std::map<Writer, PlainFile> files_;
};

}  // namespace throng::pack
