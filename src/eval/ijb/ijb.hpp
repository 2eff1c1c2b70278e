// Scores the IJB protocols: 1:1 verification and 1:N search. A "template" is a set of images of one person, and a
// "media" is one photograph or video within it. Every call is collective.
#pragma once

#include <nlohmann/json.hpp>

#include "eval/embed/image_embedder.hpp"
#include "eval/ijb/ijb_set.hpp"

namespace throng {

/// Some of this rank's aligned faces, as SampleImages gives them.
std::vector<uint8_t> sample_faces(const IjbSet& set, int64_t count, Framing framing);

/// Returns [templates, dimensions] unit rows on every rank: the raw embeddings are averaged within each media, and
/// summed over a template's media. Empty if the model gave a value that is not finite.
std::vector<float> pool_templates(const IjbSet& set, ImageEmbedder& embedder, bool by_detector_score,
                                  const Communicator& ranks);

/// Returns `pairs`, `genuine`, `auc` and the TAR at each FAR, by Roc::tar_nearest(). Only rank 0's result is valid.
nlohmann::json verify_templates(const IjbSet& set, const std::vector<float>& templates, const Communicator& ranks,
                                const Device& device);

/// Returns rank_metrics() of the probes in both galleries together, and that gallery's size. Under `open_set`, `G1` and
/// `G2` hold open_set_metrics() of all probes in each gallery alone, and `mean` holds the means of their TPIRs.
nlohmann::json identify_templates(const IjbSet& set, const std::vector<float>& templates, const Communicator& ranks,
                                  const Device& device);

}  // namespace throng
