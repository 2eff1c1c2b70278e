// The head in a checkpoint: the arrays under "head/", each indexed by class and none by rank.
#pragma once

#include <cstdint>

#include "io/checkpoint_writer.hpp"
#include "objective/classes/sharded_head.hpp"

namespace throng {

/// Adds the head's arrays to `writer`. Collective over all ranks: one without a part of the head passes null, and the
/// `shape` of any part.
void save_head(CheckpointWriter& writer, const HeadShape& shape, const ShardedHead* head);

/// False if the checkpoint's run had no head, or one without the optimiser's state that this one needs.
bool can_restore_head(const CheckpointReader& reader, const HeadShape& shape);

/// Collective over all ranks. Throws an AgreedError if the arrays are damaged or belong to another head.
void restore_head(const CheckpointReader& reader, const Communicator& ranks, ShardedHead* head);

/// Hands `take` every class's centre as it stands at the checkpoint's step, in fp32 slabs of `columns` columns: the
/// embedding's dimensions, and one more for a plain softmax's bias. Throws at the end if they fail their checksum.
void read_centres(const CheckpointReader& reader, int64_t columns, const RowVisitor& take);

}  // namespace throng
