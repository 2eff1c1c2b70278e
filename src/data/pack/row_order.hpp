// Numbers the images in the order of the sources, which is the order of `embed`'s rows. An image of a packed set stands
// where it stood in that set's own source.
#pragma once

#include <cstdint>
#include <vector>

#include "comm/communicator.hpp"
#include "data/pack/manifest.hpp"

namespace throng::pack {

/// Collective. Makes an Assignment for each image, of which only the row is set, and returns the number of rows.
/// `stored_images` is [sources]: a packed set's number of images, and 0 for any other source. A damaged image of a
/// packed set leaves its row unused.
int64_t number_rows(const Manifests& manifests, const std::vector<int64_t>& stored_images, Assignments& assignments,
                    const Communicator& ranks);

/// Collective. Numbers each output's images from 0, in the order of the `rows` that they have had so far.
void close_row_gaps(int64_t rows, Assignments& assignments, const Communicator& ranks);

}  // namespace throng::pack
