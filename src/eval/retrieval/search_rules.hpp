// The rules by which re-identification leaves images out of a ranking, as Market-1501 set them: junk is in no ranking,
// a query's identity seen by the query's own camera is not in that query's, and distractors match nothing.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "data/name_pattern.hpp"

namespace throng {

/// As the user wrote them.
struct RuleOptions {
  /// "market", "msmt17", "name:REGEX", "array", "array:NAME" or "none". Empty is none too, but was not chosen.
  std::string cameras;
  std::string junk = "auto";         ///< an identity, or "none"; "auto" is -1 if there are cameras
  std::string distractors = "auto";  ///< likewise; "auto" is 0000 under "market"
};

enum class RowRole : uint8_t { kPlain, kJunk, kDistractor };

/// What the rules make of the rows of one side.
struct RowMarks {
  std::vector<int64_t> cameras;  ///< [rows] as Embeddings::read_cameras() gives them
  std::vector<RowRole> roles;    ///< [rows]
};

/// The label under which a search sees a row that has this role.
int64_t label_in_role(int64_t label, RowRole role);

/// What the rules did in one search.
struct RuleCounts {
  int64_t cameras = 0;
  int64_t same_camera_pairs = 0;
  int64_t junk = 0;  ///< rows of both sides
  int64_t distractors = 0;

  /// `sides` has the queries' marks, and the gallery's unless that is the same set.
  static RuleCounts of(const std::vector<const RowMarks*>& sides, int64_t same_camera_pairs);
  nlohmann::json describe() const;
};

class SearchRules {
 public:
  /// `prefix` makes an option's name of "cameras": it is "--" or "validation.". Throws an InputError.
  SearchRules(RuleOptions options, std::string prefix);

  bool any() const { return has_cameras() || junk_ || distractors_; }
  bool has_cameras() const { return reads_names() || !cameras_array_.empty(); }
  bool reads_names() const { return camera_pattern_.has_value(); }
  /// The array of an embedding file that holds the cameras, or empty.
  const std::string& cameras_array() const { return cameras_array_; }
  /// Whether the user has said nothing of cameras, and so should hear of any that the data seem to have.
  bool is_silent_on_cameras() const { return options_.cameras.empty(); }

  /// Sets one row of `marks`. `camera_source` is the image's name or its entry of the array, and `identity` its label
  /// as text. Throws an InputError that lacks the row's place.
  void mark(int64_t row, const std::string& camera_source, const std::string& identity, RowMarks& marks) const;

  /// Warns if `name`, of an image in `set`, is as a re-identification set's while is_silent_on_cameras().
  void warn_of_unused_cameras(const std::string& set, const std::string& name) const;

  /// Logs each rule in force with its count, under the name of the set or search.
  void log(const std::string& title, const RuleCounts& counts) const;
  /// Equal for rules that were written differently only by leaving out a default. Empty without rules.
  std::string identity() const;

 private:
  RuleOptions options_;
  std::string prefix_;
  std::optional<NamePattern> camera_pattern_;
  std::optional<NamePattern> identity_pattern_;  ///< Market-1501's names say themselves which images are junk
  std::string cameras_array_;
  std::optional<std::string> junk_;
  std::optional<std::string> distractors_;
};

}  // namespace throng
