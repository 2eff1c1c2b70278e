// A validation set that is scored by a search: one packed set against itself, or packed queries against a gallery.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "config/validation_keys.hpp"
#include "eval/retrieval/search_rules.hpp"
#include "io/shard_index.hpp"

namespace throng {

/// What the deck says of one such set.
struct SearchSpec {
  Path queries;
  std::optional<Path> gallery;  ///< none for a set of validation.retrieval
  SearchRules rules;
};

/// Those of validation.retrieval, and then those of validation.queries. Throws an InputError for a bad rule.
std::vector<SearchSpec> search_specs(const ValidationSettings& settings);

/// The queries or the gallery, with what a search needs beside their embeddings.
struct SearchSide {
  DatasetInfo dataset;
  std::vector<int64_t> labels;   ///< [images] in the source's order. Classes of one name have one label on both sides
  std::vector<int64_t> cameras;  ///< [images] likewise, or empty without rules
};

struct SearchSet {
  /// The queries, and the gallery unless they are searched against each other.
  std::vector<SearchSide> sides;
  int64_t most_matches = 0;  ///< of any query
  int64_t matched_queries = 0;
  RuleCounts rule_counts;
  std::string example_name;  ///< of one query
};

/// Reads the labels and names of the spec's data sets on this rank alone. It calls HDF5. Throws an InputError.
SearchSet read_search_set(const SearchSpec& spec);

/// Rank 0 reads the set, refuses it if no query has a match, logs how it is searched, and tells the others its sides.
/// Collective. It calls HDF5.
std::vector<SearchSide> open_search_set(const SearchSpec& spec, const Communicator& ranks);

}  // namespace throng
