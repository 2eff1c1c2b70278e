// Matches the names in a user's file with those of a data set. On its way through a spreadsheet or an editor, a name
// may gain or lose an apostrophe, spaces at its ends or leading zeros, and change its slashes or its Unicode form.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "comm/communicator.hpp"

namespace throng::pack {

/// Where a name was typed. Places sort as the files and their lines do.
struct Place {
  int64_t file = 0;
  int64_t line = 0;

  auto operator<=>(const Place&) const = default;
};

/// The files in which names were typed. All ranks know the same of them.
struct TypedFiles {
  std::vector<std::string> titles;  ///< [files] as in "the edits a.csv"
  /// [files] 1 if a cell starts with an apostrophe or is a number with a leading zero. Then the file's 7 was never 007.
  std::vector<int64_t> keeps_zeros;

  /// "the edits a.csv, line 3"
  std::string where(Place place) const;
  void see(int64_t file, std::string_view cell);
  /// Whether `cell` is a number that may have lost leading zeros.
  bool may_have_lost_zeros(int64_t file, std::string_view cell) const;
};

/// How well a name fits a cell, the best first.
enum class Fit : int8_t {
  kAsWritten,       ///< the cell is what CsvWriter writes for it, or the name itself
  kWithApostrophe,  ///< the cell is the name, although its apostrophe could be CsvWriter's
  kRespelled,
  kSameNumber,
  kNone
};

Fit fit_of(std::string_view cell, std::string_view name);
/// Equal for a cell and for every name that fits it.
uint64_t loose_hash(std::string_view text);

/// Collective. If any rank has a `problem`, all throw the one with the first place, as bad input.
void refuse_first(const TypedFiles& files, Place place, const std::string& problem, const Communicator& ranks);

/// Finds the name that a cell which fits none may have meant, among millions.
class NearName {
 public:
  explicit NearName(std::string cell) : cell_(std::move(cell)) {}

  void offer(std::string_view name);
  /// Collective. A sentence with the nearest of all ranks' names, and another if a spreadsheet may be to blame.
  std::string advice(const Communicator& ranks) const;

 private:
  using Candidate = std::pair<int64_t, std::string>;  ///< a rough distance, and the name

  void keep(std::set<Candidate>& best, std::string_view name) const;

  std::string cell_;
  std::set<Candidate> best_;
};

}  // namespace throng::pack
