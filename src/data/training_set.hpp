// The packed data sets of data.train as one training set: which label each class has, and how often each set is drawn.
// These functions call HDF5, so while an IoQueue is busy they must run as its jobs.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/dataset.hpp"

namespace throng {

struct Deck;

/// Labels count through the sets in the deck's order. A merged class has the label that its first set gave it, so a set
/// that is added at the end changes no label. A copy shares the label maps.
struct TrainingSet {
  struct Part {
    DatasetInfo dataset;
    std::string name;          ///< unique: its folder's name, and the folders above it that tell it from a namesake
    std::string class_prefix;  ///< "NAME/" if classes are kept apart, else empty
    int64_t weight = 1;        ///< its share of the samples is its share of the weights; 0 if it is never drawn
    Range new_labels;          ///< of its classes that no earlier set has, in their own order
    /// [dataset.classes] Each one's label. Null if no earlier set has any of them.
    std::shared_ptr<const std::vector<int32_t>> label_map;

    int64_t label_of(int64_t own_label) const {
      return label_map ? (*label_map)[own_label] : new_labels.begin + own_label;
    }
    /// How many of its classes an earlier set has.
    int64_t merged_classes() const { return dataset.classes - new_labels.size(); }
  };

  std::vector<Part> parts;
  int64_t images = 0;  ///< in an epoch: as many as the sets that are drawn hold together
  int64_t classes = 0;
  std::string fingerprint;  ///< of the images, their labels and their order, not of names or folders; one set's own

  /// The fraction of the samples that come from `part`.
  double share_of(const Part& part) const;
  /// How often an epoch goes through `part`.
  double passes_of(const Part& part) const;
  /// Of the encoded images that an epoch draws.
  int64_t epoch_bytes() const;
  /// What the label maps take on every rank.
  int64_t label_map_bytes() const;
};

/// Collective. Throws an AgreedError for a set that is missing or listed twice, and for shared class names that may or
/// may not be one class, unless the deck says.
TrainingSet open_training_set(const Deck& deck, const Communicator& ranks);
/// The training set that is `dataset` alone.
TrainingSet training_set_of(DatasetInfo dataset);

/// One line: each set's images, classes, share and passes, and how many classes were merged.
std::string describe_parts(const TrainingSet& set);

/// The names of `labels`, with their prefixes. Holds little more than those names, and does not communicate.
StringTable class_names(const TrainingSet& set, Range labels);

constexpr int64_t kNoSuchClass = -1;
constexpr int64_t kSeveralClasses = -2;
/// [names] The label of the class of each name, or one of the two above. A name needs its prefix only if several sets
/// that are kept apart have it. Holds a slab of the set's names at a time, and does not communicate.
std::vector<int64_t> labels_of_names(const TrainingSet& set, const StringTable& names);

}  // namespace throng
