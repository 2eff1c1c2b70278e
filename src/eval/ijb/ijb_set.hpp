// Reads the lists of IJB-B or IJB-C, in the layout that insightface distributes: loose_crop/ and meta/.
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
  int32_t images_of_media;  ///< how many of its template's images come from the same photograph or video
};

/// The templates of the probes or of a gallery in the 1:N protocol, each listed once.
struct IjbSubjects {
  std::vector<int32_t> template_rows;
  std::vector<int64_t> subjects;  ///< the person that each of those templates shows
};

/// One rank's share of the images and pairs. The files give templates sparse ids, which become rows from 0 here.
struct IjbSet {
  std::string name;  ///< "ijbb" or "ijbc"
  Path crops;
  int64_t all_images = 0;
  int64_t templates = 0;
  std::vector<IjbImage> images;
  bool has_pairs = false;
  std::vector<int32_t> genuine_pairs;    ///< [pairs, 2] template rows
  std::vector<int32_t> impostor_pairs;   ///< [pairs, 2] template rows
  IjbSubjects gallery;                   ///< both galleries together; empty without the 1:N lists
  std::array<IjbSubjects, 2> galleries;  ///< G1 and G2, which IJB-B calls S1 and S2
  IjbSubjects probes;
};

/// Checks that the lists agree and that every image is there, before any is embedded. Collective.
IjbSet read_ijb_set(const Path& root, const Communicator& ranks);

}  // namespace throng
