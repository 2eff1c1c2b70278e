// The lists of IJB-B or IJB-C, in the layout that insightface distributes: loose_crop/ and meta/.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "core/files.hpp"
#include "data/augment/alignment.hpp"

namespace throng {

struct IjbImage {
  std::string name;
  Landmarks landmarks;
  float detector_score;
  int32_t template_row;
  int32_t images_of_media;  ///< in its template
};

/// Templates of one side of the 1:N protocol, each once.
struct IjbSubjects {
  std::vector<int32_t> template_rows;
  std::vector<int64_t> subjects;
};

/// One rank's share. Templates have sparse ids in the files, and are rows from 0 here.
struct IjbSet {
  std::string name;  ///< "ijbb" or "ijbc"
  Path crops;
  int64_t all_images = 0;
  int64_t templates = 0;
  std::vector<IjbImage> images;
  bool has_pairs = false;
  std::vector<int32_t> genuine_pairs;  ///< two template rows each
  std::vector<int32_t> impostor_pairs;
  IjbSubjects gallery;                   ///< both galleries together; empty without the 1:N lists
  std::array<IjbSubjects, 2> galleries;  ///< G1 and G2, which IJB-B calls S1 and S2
  IjbSubjects probes;
};

/// Proves that the lists agree and that every image is there, before any is embedded. Collective.
IjbSet read_ijb_set(const Path& root, const Communicator& ranks);

}  // namespace throng
