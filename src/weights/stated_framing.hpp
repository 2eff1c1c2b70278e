// How a model takes pictures, as the metadata of a weights file states it.
#pragma once

#include "core/framing.hpp"
#include "formats/tensors/tensor_file.hpp"
#include "weights/model_file.hpp"

namespace throng {

/// The keys input_size, centre_crop, filter and crop_rounding.
Metadata framing_metadata(const Framing& framing);

/// Nothing if the metadata has no input_size that is a size.
std::optional<ImageSize> stated_size(const Metadata& metadata);

/// How pictures are brought to `size`: as `options` say, else as the metadata of the file `path` does, else in the
/// default way. Throws an InputError for a stated value that is needed and is not understood.
Framing stated_framing(const Path& path, const Metadata& metadata, ImageSize size, const ModelOptions& options);

}  // namespace throng
