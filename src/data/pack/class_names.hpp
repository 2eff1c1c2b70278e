// The names of numbered classes, of which each rank holds a part.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "comm/communicator.hpp"
#include "core/partition.hpp"
#include "io/shard_index.hpp"

namespace throng::pack {

/// Labels count through the ranks' parts in rank order.
class ClassNames {
 public:
  /// Collective.
  ClassNames(StringTable own, const Communicator& ranks)
      : ranks_(&ranks), own_(std::move(own)), ends_(ranks.all_gather(own_.size())) {
    std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
  }

  int64_t count() const { return ends_.back(); }
  int owner(int64_t label) const { return static_cast<int>(std::ranges::upper_bound(ends_, label) - ends_.begin()); }
  Range own_labels() const { return Range{-own_.size(), 0}.shifted(ends_[ranks_->rank()]); }
  /// [own labels]
  const StringTable& own() const { return own_; }

  /// Collective, for messages. All ranks ask for the same label.
  std::string name(int64_t label) const {
    const Range mine = own_labels();
    return ranks_->broadcast(std::string(mine.contains(label) ? own_[label - mine.begin] : ""), owner(label));
  }

  /// Gives `name` the next label. Every rank must add the same names.
  void append(std::string_view name) {
    if (ranks_->rank() == ranks_->size() - 1) own_.push_back(name);
    ++ends_.back();
  }

 private:
  const Communicator* ranks_;
  StringTable own_;
  std::vector<int64_t> ends_;  ///< [ranks] one beyond each rank's last label
};

}  // namespace throng::pack
