// What a picture is, found without decoding it where that can be done.
#pragma once

#include <string_view>

#include "core/framing.hpp"
#include "formats/images/image.hpp"

namespace throng {

/// The size that decode_image() would give. Of a JPEG, and of a PNG or WebP without extras, it reads only the header,
/// so it may pass a file that cannot be decoded. Throws an InputError as decode_image() does.
ImageSize image_size(Bytes bytes);

/// As "JPEG". "other" for what Throng cannot read.
std::string_view name_of(ImageFormat format);

}  // namespace throng
