// How a job differs from the run whose checkpoint it resumes, and changes.jsonl, which keeps what was accepted.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "config/deck.hpp"
#include "io/checkpoint_file.hpp"

namespace throng {

constexpr const char* kChangesFile = "changes.jsonl";

struct DataIdentity {
  std::string fingerprint;
  int64_t images = 0;
  int64_t classes = 0;
  std::string teacher;  ///< the fingerprint of the model whose embeddings are learnt, if there is one
};

struct RunChange {
  std::string key;
  nlohmann::json was;
  nlohmann::json now;
  std::string sentence;  ///< for the log
};

/// In the data, the teacher and the keys that define a run.
std::vector<RunChange> changes_since(const CheckpointReader& checkpoint, const Deck& deck, const DataIdentity& data);

/// Records that a job goes on from `step` with `changes`, which may be none. The lines of that step and later ones go
/// first: no checkpoint that the run still stands on was trained with them. For rank 0 alone.
void record_changes(const Path& run_folder, int64_t step, const std::vector<RunChange>& changes);

}  // namespace throng
