// The forms in which face verification sets come: a text of pairs, CFP's folders, and insightface's .bin.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "core/files.hpp"

namespace throng {

struct PairList {
  std::vector<std::array<int64_t, 2>> pairs;  ///< [pairs, 2] indices of images, in the order that makes the folds
  std::vector<bool> same;                     ///< [pairs] whether both show one identity
  std::vector<std::string> names;             ///< [images] for a text file, paths in the folder or archive of images
  std::vector<int64_t> lines;                 ///< [images] for a text file, the line that first names each
  std::vector<std::string> images;            ///< [images] for a .bin, the encoded images
  Path images_folder;                         ///< where the list itself says that its images are, or empty
  std::string reading;                        ///< how it was understood, for the log
};

/// Tells the form from the content, and executes nothing. There is at least one pair. Throws an InputError.
///
/// A text row is `name i j` for a match, `name i name j` for none, two images and a flag in any order, or one image and
/// a number on each of two lines. `columns` states the third form, as in "first,second,same" or with "different". A
/// list without folds that gives all of one kind first, as CALFW's does, has its two kinds interleaved.
PairList read_pair_list(const Path& path, const std::string& columns = {});

}  // namespace throng
