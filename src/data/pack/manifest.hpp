// All that `pack` needs to know of its images, without their bytes, to decide where each one goes.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "comm/communicator.hpp"
#include "io/shard_index.hpp"

namespace throng::pack {

/// Where a sample lies in the sources. Positions sort as the sources do.
struct Position {
  int64_t source = 0;
  int64_t piece = 0;
  int64_t sample = 0;  ///< within the piece, counting the bad ones too

  auto operator<=>(const Position&) const = default;
};

/// The source row of an image that is not from a packed set.
constexpr int64_t kNoStoredRow = -1;

/// The table of contents of some images, such as a run of the spool. "By arrival" means in the order in which they were
/// added, and not sorted by key.
struct Manifest {
  /// Consecutive samples of one piece of a source.
  struct Stretch {
    Position first;
    int64_t images = 0;
    int64_t bad_line_bytes = 0;
  };
  /// The key and offset of a record every so often, so that a reader can begin in the middle of the run.
  struct Mark {
    uint64_t key = 0;
    int64_t offset = 0;
  };

  std::vector<Stretch> stretches;    ///< by arrival
  StringTable class_keys;            ///< each class key that occurs, once
  std::vector<int32_t> classes;      ///< [images] by arrival: indices into class_keys
  StringTable names;                 ///< [images] by arrival
  std::vector<int64_t> stored_rows;  ///< [images] by arrival: the source row that each has in its packed set
  std::vector<Mark> marks;
};

/// Within a source, samples must be added in ascending order of position.
class ManifestBuilder {
 public:
  void add(Position position, const std::string& class_key, std::string_view name, int64_t stored_row);
  void add_bad(Position position, int64_t line_bytes) { stretch_of(position).bad_line_bytes += line_bytes; }

  int64_t images() const { return manifest_.names.size(); }
  /// Returns what was added, and starts again.
  Manifest take();

 private:
  Manifest::Stretch& stretch_of(Position position);

  Manifest manifest_;
  std::unordered_map<std::string, int32_t> class_numbers_;
};

/// Collective. Calls its argument with each of this rank's manifests. So that the argument may communicate, all ranks
/// take equally many turns: one that has no manifest left passes an empty one.
using Manifests = std::function<void(const std::function<void(int64_t turn, const Manifest&)>&)>;

/// A pack writes the main data set, and perhaps a held-out one.
constexpr int kMaxOutputs = 2;

/// Where an image goes. Until the classes are chosen, `label` and `row` count through all that the sources have.
struct Assignment {
  static constexpr int32_t kDropped = -1;

  int32_t output = 0;  ///< 0 for the main data set, 1 for the held-out one, or kDropped
  int32_t label = 0;
  int64_t row = 0;  ///< the image's place in the order of the sources

  bool is_kept() const { return output != kDropped; }
};

/// [turns][images of that turn's manifest] This rank's share of the images.
using Assignments = std::vector<std::vector<Assignment>>;

/// Collective. How many images of all ranks are not kept.
int64_t count_dropped(const Assignments& assignments, const Communicator& ranks);

}  // namespace throng::pack
