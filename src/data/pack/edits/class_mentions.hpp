// The classes that a user's files name, and their labels.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/pack/class_names.hpp"
#include "data/pack/edits/typed_names.hpp"

namespace throng::pack {

/// A "mention" is a different cell of one file. Every rank holds all mentions, and looks for them among its own
/// classes.
class ClassMentions {
 public:
  static constexpr int32_t kMissing = -1;

  /// On rank 0. Returns the mention's number, from 0.
  int32_t add(std::string_view cell, Place place);
  /// Collective, once all are added.
  void share(const Communicator& ranks);

  int64_t size() const { return cells_.size(); }
  std::string_view cell(int64_t mention) const { return cells_[mention]; }

  /// Collective. Returns [mentions] the label of each, or kMissing. Refuses a cell that two classes fit equally well.
  /// With `is_apart`, names start with their source's number, as in "2:alice", which a cell may leave out. In a later
  /// call a class must fit as well as one did in the first, which may since have lost all its images as bad.
  std::vector<int32_t> find(const ClassNames& names, bool is_apart, const TypedFiles& files, bool is_quiet,
                            const Communicator& ranks);
  /// Collective. Refuses the first mention whose label is kMissing, if there is one. `cure` ends the message.
  void refuse_missing(const std::vector<int32_t>& labels, const ClassNames& names, const TypedFiles& files,
                      std::string_view cure, const Communicator& ranks) const;

 private:
  StringTable cells_;                ///< [mentions]
  std::vector<Place> places_;        ///< [mentions] where each first stands
  std::vector<int64_t> first_best_;  ///< [mentions] the Candidate that the first find() chose; empty before it
  std::unordered_map<std::string, int32_t> numbers_;  ///< by cell, for the file that is being read
};

}  // namespace throng::pack
