// Embeds a whole packed data set.
#pragma once

#include <functional>
#include <span>

#include "comm/communicator.hpp"
#include "core/break_point.hpp"
#include "data/dataset.hpp"
#include "data/load/evaluation_reader.hpp"
#include "eval/embed/image_embedder.hpp"
#include "eval/embed/row_sorter.hpp"
#include "io/io_queue.hpp"

namespace throng {

/// Shards are shuffled, so each embedding is sent to the rank whose part of Partition(dataset.images, ranks) holds its
/// row. `take` gets a rank's part a few images at a time, and is called equally often on every rank. The embeddings
/// have unit length, unless the model gave zeros, NaN or infinity. `see_name` is told the names of the images that
/// this rank reads, before the last `take`. Collective.
void embed_dataset(const DatasetInfo& dataset, ImageEmbedder& embedder, const Communicator& ranks, IoQueue& io,
                   const std::function<void(std::span<const EmbeddedImage>)>& take,
                   const BreakPoint& may_break = never_break, const SeeName& see_name = {});

/// The same for a small set, of which every rank gets all [images, dimensions] in the order of the source. Collective.
std::vector<float> embed_on_every_rank(const DatasetInfo& dataset, ImageEmbedder& embedder, const Communicator& ranks,
                                       IoQueue& io, const BreakPoint& may_break);

/// This rank's first images, as SampleImages gives them. Collective.
std::vector<uint8_t> sample_dataset(const DatasetInfo& dataset, int64_t count, Framing framing,
                                    const Communicator& ranks, IoQueue& io, const Device& device);

/// Opens a packed data set, and checks that all its shards are there. Collective.
DatasetInfo open_whole_dataset(const Path& folder, const Communicator& ranks, IoQueue& io);

/// The label of a packed set's images that were packed without any, or -1. `class_names` are rank 0's. Collective.
int64_t find_unlabelled_class(const StringTable& class_names, const Communicator& ranks);

bool is_named_hdf5(const Path& path);

}  // namespace throng
