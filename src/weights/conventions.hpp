// What a network's shapes cannot tell: the colour order and scaling of its input, and a ResNet's last stride. They come
// from the user's options, else from the file's metadata, else from the training code that its names give away.
#pragma once

#include "weights/recognise.hpp"

namespace throng {

/// Fills them into `settings`, whose `arch` is known, adds any warnings to `found`, and returns where they came from,
/// as the end of a sentence. `prefix` precedes the network's names in the file, with any wrappers. Throws an InputError
/// if `options` contradict the metadata.
std::string apply_conventions(const TensorFile& file, const std::string& prefix, const ModelOptions& options,
                              BackboneSettings& settings, Recognised& found);

}  // namespace throng
