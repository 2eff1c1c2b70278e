// Which images keep the class that `pack` would give them. `pack` must give every image one, but a heap of photos that
// counted as a class would match itself, and score perfectly.
#pragma once

#include <vector>

#include "eval/embed/image_sources.hpp"

namespace throng {

/// Unless --label-from is given, these have no class: single files, images packed as unlabelled, and those of a flat
/// source, which has no folders inside. But several flat sources with no other classes beside them are a class each, as
/// in `people/*`.
class SourceClasses {
 public:
  /// `sources` must outlive it.
  explicit SourceClasses(const ImageSources& sources);

  /// Call it for each of this rank's images. Returns false if the image has no class, whatever its source turns out as.
  bool see(int64_t source, const pack::RawSample& sample);
  /// Call it once all are seen. If it `explains`, it logs which images have no class, and why. Collective.
  void settle(const Communicator& ranks, bool explains);

  /// After settle(): whether any of the source's images keep their class.
  bool has_classes(int64_t source) const { return evidence_[source] != kNoClass; }
  /// The sources of which that is true.
  std::vector<pack::Source> with_classes() const;

 private:
  /// The greatest that any of its images gives holds for a source.
  enum Evidence : int64_t { kNoClass, kFlat, kClasses };

  const ImageSources& sources_;
  bool is_stated_;
  std::vector<int64_t> evidence_;  ///< [sources]
  int64_t singles_ = 0;            ///< this and the next count this rank's images
  int64_t unlabelled_ = 0;
};

}  // namespace throng
