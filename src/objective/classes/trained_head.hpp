// A checkpoint's head, on its way to other programs. One rank, no communication.
#pragma once

#include <string>
#include <vector>

#include "config/deck.hpp"
#include "io/checkpoint_file.hpp"
#include "weights/export.hpp"

namespace throng {

class TrainedHead {
 public:
  explicit TrainedHead(const Path& checkpoint);

  bool is_softmax() const { return deck_.head.margin == Margin::kSoftmax; }
  /// Only of a softmax head.
  Classifier classifier() const;

  /// From the training set, which is at `moved_to` or, if that is empty, where the run had it. Refuses other data.
  std::vector<std::string> class_names(const std::string& moved_to) const;

  /// In the layout of `throng embed`'s HDF5 files, so that the centres can be a gallery; they keep their lengths. Holds
  /// one slab of them at a time, and replaces `path` in one step.
  void write_centres(const std::vector<std::string>& names, const Communicator& alone, const Path& path) const;

 private:
  int64_t classes() const { return checkpoint_.header().at("data").at("classes"); }
  void for_each_slab(const std::function<void(Range, const Classifier&)>& take) const;

  CheckpointReader checkpoint_;
  Deck deck_;
};

}  // namespace throng
