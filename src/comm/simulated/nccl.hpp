// The real NCCL back end on the simulated GPU, over an NCCL that is as harsh as the real one's documentation allows:
//   - operations run one at a time, in the order of their launch, and no send is buffered;
//   - an output holds NaNs (-1 as integers) from the moment that its operation could start until it has run;
//   - it is an error to write to an operation's buffers in that time, to launch it without waiting for the computing
//     stream, or for ranks to disagree about it.
#pragma once

#include <memory>

#include "comm/collectives.hpp"

namespace throng {

/// Any real launch may block: NCCL connects to a peer on first use, and an allocation can wait for the whole GPU.
enum class NcclLaunches { kReturnAtOnce, kBlockUntilDone };

/// Collective.
std::unique_ptr<Collectives> make_simulated_collectives(const Communicator& ranks, const Device& device,
                                                        NcclLaunches launches = NcclLaunches::kReturnAtOnce);

}  // namespace throng
