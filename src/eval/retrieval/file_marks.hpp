// Applies a search's rules to embedding files, whose `names` or `cameras` lie beside the embeddings.
#pragma once

#include <span>

#include "comm/communicator.hpp"
#include "eval/retrieval/common_labels.hpp"
#include "eval/retrieval/search_rules.hpp"

namespace throng {

/// The marks of the files' rows, end to end. A file without labels needs no cameras, since its rows match nothing.
/// Collective: the ranks read the rows between them, and each gets all the marks.
RowMarks mark_files(std::span<const EmbeddingFile* const> files, const SearchRules& rules, const LabelOptions& labels,
                    const Communicator& ranks);

/// Warns once if a labelled file seems to have cameras, and the user has said nothing of them.
void warn_of_unused_cameras(std::span<const EmbeddingFile* const> files, const SearchRules& rules);

}  // namespace throng
