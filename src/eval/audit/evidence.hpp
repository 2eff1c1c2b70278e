// The pictures by which a person can judge a finding.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "eval/audit/labels.hpp"

namespace throng::audit {

/// It runs on one rank, without communication. All that it is given must outlive it.
class Evidence {
 public:
  /// Reads the pictures for the worst cases in `summary`, with one visit to each shard.
  Evidence(const Summary& summary, const Findings& findings, const EmbeddedSet& set, const LabelCheck& labels,
           IoQueue& io);

  PictureCase case_of(const Finding& finding) const;

 private:
  /// Some images of one set under a heading.
  struct Group {
    std::string heading;
    const EmbeddedSet* set;
    std::vector<int64_t> rows;
    bool stands_out = false;
  };

  std::vector<Group> groups_of(const Finding& finding) const;
  std::string sentence(const Finding& finding) const;
  Group image_group(const std::string& role, const Subject& image, bool stands_out) const;
  /// The class's most typical images, apart from the one that `subject` may be.
  Group class_group(const std::string& role, const Subject& subject) const;

  const Findings& findings_;
  const EmbeddedSet& set_;
  const LabelCheck& labels_;
  /// For each set, by the images' stored numbers.
  std::map<const EmbeddedSet*, std::map<int64_t, std::string>> thumbnails_;
};

}  // namespace throng::audit
