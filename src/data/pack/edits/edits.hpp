// `pack --edits`: drops and relabels images, and drops and merges classes, as the rows of users' tables say.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "data/pack/edits/class_mentions.hpp"
#include "data/pack/edits/image_edits.hpp"
#include "data/pack/pack.hpp"

namespace throng::pack {

/// How names in users' files are looked up.
struct Lookup {
  bool is_apart = false;     ///< see ClassMentions::find()
  bool is_repeat = false;    ///< they were all found among the sources' names, and what is worth saying has been said
  bool has_skipped = false;  ///< bad samples have been left out since

  bool may_be_missing() const { return is_repeat && has_skipped; }
};

class Edits {
 public:
  /// Collective. Rank 0 reads the files, once, so they may be pipes.
  Edits(const std::vector<std::string>& paths, bool allows_new_classes, const Communicator& ranks);

  /// On rank 0: a hash of what the rows say.
  uint64_t digest() const { return digest_; }

  struct Outcome {
    EditCounts counts;  ///< but for the dropped classes, which show only when all images are counted
    ClassEdits classes;
  };
  /// Collective. Adds any new classes to `names`.
  Outcome apply(const Manifests& manifests, const Lookup& lookup, ClassNames& names, Assignments& assignments);

 private:
  void add(int64_t file, const EditRow& row, MessageExchange& exchange);
  int64_t add_new_classes(std::vector<int32_t>& target_labels, ClassNames& names) const;
  ClassEdits class_edits(const std::vector<int32_t>& own_labels, const std::vector<int32_t>& target_labels) const;

  const Communicator& ranks_;
  bool allows_new_classes_;
  uint64_t digest_ = 0;
  TypedFiles files_;
  ClassMentions own_classes_;  ///< of the column `class`
  ClassMentions targets_;      ///< of the column `other`, where it is a class to go to
  /// A row about a whole class. All ranks have all of them.
  struct ClassRow {
    int32_t own_class;
    int32_t target;  ///< or ImageEdit::kNoClass if the class is dropped
  };
  std::vector<ClassRow> class_rows_;
  ImageEdits images_;
};

}  // namespace throng::pack
