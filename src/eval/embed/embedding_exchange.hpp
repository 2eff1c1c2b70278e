// Sends embedded images to the ranks that need them.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "comm/communicator.hpp"
#include "eval/embed/row_sorter.hpp"

namespace throng {

/// Collective. Sends each of `images` to the rank that `destination` names. `take` is called once with those that have
/// arrived here, in the order of their senders; their embeddings are valid during that call.
void exchange_embeddings(std::vector<EmbeddedImage> images, int64_t dimensions,
                         const std::function<int64_t(const EmbeddedImage&)>& destination, const Communicator& ranks,
                         const std::function<void(std::span<const EmbeddedImage>)>& take);

}  // namespace throng
