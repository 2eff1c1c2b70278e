// The IJB protocols: templates pooled from aligned images, verified 1:1 and searched 1:N. Every call is collective.
#pragma once

#include <nlohmann/json.hpp>

#include "eval/embed/image_embedder.hpp"
#include "eval/ijb/ijb_set.hpp"

namespace throng {

/// A row of unit length for each template, on every rank: the raw embeddings are averaged within a media, and summed
/// over the media. Empty if the model gave a value that is not finite.
std::vector<float> pool_templates(const IjbSet& set, ImageEmbedder& embedder, bool by_detector_score,
                                  const Communicator& ranks);

/// pairs, genuine, auc and the TAR at each FAR, read as the published figures are; on rank 0.
nlohmann::json verify_templates(const IjbSet& set, const std::vector<float>& templates, const Communicator& ranks,
                                const Device& device);

/// rank_metrics() of the probes in both galleries together, and that gallery's size. Under `open_set`, `G1` and `G2`
/// hold open_set_metrics() of all probes in each gallery alone, and `mean` holds the means of their TPIRs.
nlohmann::json identify_templates(const IjbSet& set, const std::vector<float>& templates, const Communicator& ranks,
                                  const Device& device);

}  // namespace throng
