// The pair lists that name their images. read_pair_list() chooses between them.
#pragma once

#include "formats/tables/pair_list.hpp"

namespace throng {

PairList read_text_pairs(const Path& path, const std::string& columns);

/// `folder` is Protocol/Split/FF or FP, with a sub-folder for each fold.
PairList read_cfp_pairs(const Path& folder);

}  // namespace throng
