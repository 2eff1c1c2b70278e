// The names of a head's classes in a checkpoint, by which a class is known again in other data:
//   head/names         each name in the order of the labels, ended by a zero byte
//   header class_sets  the name, fingerprint and class prefix of each packed set that they come from
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/training_set.hpp"
#include "io/checkpoint_writer.hpp"

namespace throng {

/// One rank's share of a training set's names, in the form in which they are stored.
class OwnNames {
 public:
  /// Collective. The ranks' `labels` rise with the rank, and together are all. Rank 0 alone calls HDF5, and sends
  /// the names round a slab at a time.
  OwnNames(const TrainingSet& set, Range labels, const Communicator& ranks);

  int64_t size() const { return names_.size(); }
  std::string_view operator[](int64_t index) const { return names_[index].substr(0, names_[index].size() - 1); }

  void save(CheckpointWriter& writer, nlohmann::json& header) const;

 private:
  StringTable names_;  ///< each with its zero byte
  int64_t first_byte_ = 0;
  int64_t total_bytes_ = 0;
  nlohmann::json sets_;
};

/// Reads on one rank, without communication. The checkpoint must outlive it.
class StoredNames {
 public:
  struct Set {
    std::string name;
    std::string fingerprint;
    std::string class_prefix;
  };
  using Visit = std::function<void(int64_t label, std::string_view name)>;

  /// The first release's checkpoints hold no names. Theirs come from the set that they were trained on, if one of
  /// `folders` is that, or the folder in their deck still is. Otherwise there are none. An empty folder name is
  /// skipped.
  static std::optional<StoredNames> find(const CheckpointReader& checkpoint, std::vector<std::string> folders);

  const std::vector<Set>& sets() const { return sets_; }
  /// In the order of the labels, holding a slab of names at a time. Throws at the end if they are damaged.
  void for_each(const Visit& visit) const;

 private:
  explicit StoredNames(const CheckpointReader& checkpoint) : checkpoint_(&checkpoint) {}

  const CheckpointReader* checkpoint_;
  std::optional<TrainingSet> trained_on_;  ///< where the checkpoint has no names
  std::vector<Set> sets_;
};

}  // namespace throng
