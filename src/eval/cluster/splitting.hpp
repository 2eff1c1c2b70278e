// Gives each empty cluster a part of a large one.
#pragma once

#include "eval/cluster/assignments.hpp"
#include "eval/cluster/centroid_mail.hpp"
#include "eval/cluster/centroid_shard.hpp"
#include "eval/cluster/row_stream.hpp"

namespace throng {

/// The largest clusters are the donors, each to one empty cluster. The empty one's centroid is put close beside the
/// donor's, towards the donor's worst row, so that the two share the donor's rows. A cluster whose rows all lie on its
/// centroid is no donor, since nothing could part them. Returns the number of splits. Collective.
int64_t split_for_empty_clusters(const RowStream& rows, const Assignments& assignments, const Communicator& ranks,
                                 CentroidMail& mail, CentroidShard& centroids);

}  // namespace throng
