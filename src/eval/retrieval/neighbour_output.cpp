#include "eval/retrieval/neighbour_output.hpp"

#include <algorithm>
#include <iterator>

#include "core/text.hpp"
#include "eval/embed/dataset_embedding.hpp"

namespace throng {
namespace {

OutputRules rules_for(const Path& path, bool force, const SearchFiles& files) {
  if (!is_named_hdf5(path) && lower_case(path.extension().string()) != ".csv") {
    throw InputError("--out {} names no format that retrieve writes. End its name in .h5 or .csv.", path.string());
  }
  OutputRules rules{force};
  for (const auto& file : files.files) std::ranges::copy(file->files(), std::back_inserter(rules.inputs));
  return rules;
}

}  // namespace

NeighbourOutput::NeighbourOutput(const Path& path, bool force, const SearchFiles& files, const Search& search,
                                 int64_t k)
    : files_(files), output_(path, rules_for(path, force, files), search.ranks) {
  if (is_named_hdf5(path)) {
    hdf5_.emplace(output_.staged(), search, k);
  } else {
    table_.emplace(output_.staged(), *files.query_names, *files.gallery_names, search.ranks);
  }
}

void NeighbourOutput::write(const NeighbourLists& lists) { hdf5_ ? hdf5_->write(lists) : table_->write(lists); }

void NeighbourOutput::commit(const Retrieval& retrieval) {
  hdf5_ ? hdf5_->finish(retrieval, *files_.query_names, *files_.gallery_names) : table_->finish();
  output_.commit();
}

}  // namespace throng
