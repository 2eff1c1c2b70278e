// A job's plan with the real costs of its tower, objective and loader, and the plan in words.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "comm/communicator.hpp"
#include "data/training_set.hpp"
#include "train/model_spec.hpp"

namespace throng {

/// Without a `dataset`, the deck's data.classes stands in. Collective over `ranks`, of which the first reads the
/// validation sets.
Job describe_job(const Deck& deck, const ModelSpec& model, const std::optional<TrainingSet>& dataset,
                 std::vector<int64_t> nodes, Space space, const Communicator& ranks = Communicator::self());

/// Warns, with both counts, if the deck's data.classes or data.images is set and is not the packed set's.
void warn_of_other_counts(const Deck& deck, const TrainingSet& dataset);
/// What describe_parts() says, with an object for each data set.
nlohmann::json parts_as_json(const TrainingSet& set);

/// For each rank, the lowest rank on its host. Collective.
std::vector<int64_t> nodes_of(const Communicator& world);

/// Refuses a job that some rank's device or host cannot hold, with the numbers and a cure. Collective.
void require_fit(const Job& job, const MemoryPlan& plan, const Communicator& world, const Device& device);

/// Who holds what, and whether all backbone ranks get as many micro-batches.
std::string describe_layout(const Layout& layout);
/// A table of memory by part, with a column for each kind of rank.
std::string describe_memory(const MemoryPlan& plan);
/// "a rank needs 41 GiB of 40 GiB", for whichever limit is passed.
std::string describe_excess(const MemoryPlan& plan, const MemoryLimits& limits);

}  // namespace throng
