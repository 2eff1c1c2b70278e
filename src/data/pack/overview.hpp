// What `pack` shows of the classes that it has found, so that a user can see whether the labels were understood.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "io/shard_index.hpp"

namespace throng::pack {

/// How many images the classes have.
struct Spread {
  int64_t classes = 0;
  int64_t images = 0;
  int64_t least = 0;
  int64_t median = 0;
  int64_t most = 0;
  int64_t single_image_classes = 0;
};

/// `classes_by_size` says how many classes have each number of images.
Spread spread_of(const std::map<int64_t, int64_t>& classes_by_size);

/// How many images `pack` shows.
constexpr size_t kExamples = 3;

struct Example {
  std::string name;
  std::string class_name;
};

/// Three of the `candidates`, of different classes if they have so many.
std::vector<Example> choose_examples(const std::vector<Example>& candidates);
/// The same among the first images of a data set.
std::vector<Example> read_examples(const DatasetInfo& dataset);

struct CaptionExample {
  std::string name;
  std::string caption;
};

/// The first images of a data set. Empty if it has no captions.
std::vector<CaptionExample> read_caption_examples(const DatasetInfo& dataset);
/// One line of text, or none without examples.
std::string describe(const std::vector<CaptionExample>& examples);

/// Whether the images were packed without labels.
bool is_unlabelled(const Spread& spread, const std::vector<Example>& examples);

/// Two lines of text.
std::string describe(const Spread& spread, const std::vector<Example>& examples);

/// Warns of a shape that no training set has, which most likely comes from labels that were taken from the wrong place.
void warn_of_shape(const Spread& spread, const std::vector<Example>& examples);

}  // namespace throng::pack
