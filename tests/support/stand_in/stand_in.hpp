// Throng's real NCCL back end, on host memory, over a stand-in for NCCL and CUDA's streams that is as harsh as their
// documentation allows:
//   - a stream runs one operation at a time, in the order of launch, and no send is buffered;
//   - an output holds NaNs (-1 as integers) from the launch until the wait;
//   - it is an error to write to an operation's buffers before the wait, never to wait, to launch before the computing
//     stream has been waited for, or for ranks to disagree about an operation.
// The host plays the computing stream.
#pragma once

#include <memory>

#include "comm/collectives.hpp"

namespace throng::test {

/// Any real launch may block: NCCL connects to a peer on first use, and an allocation can wait for the whole GPU.
enum class Launches { kReturnAtOnce, kBlockUntilDone };

/// Collective.
std::unique_ptr<Collectives> make_stand_in_collectives(const Communicator& ranks,
                                                       Launches launches = Launches::kReturnAtOnce);

/// The operations of this rank that have been launched and still wait for a peer or for their turn.
int64_t unfinished_operations();

/// Operations launched from now on never finish, and NCCL reports an error. It lasts as long as any back end does.
void break_network();

}  // namespace throng::test
