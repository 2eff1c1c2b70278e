// The one place where an error becomes the end of the job.
//
// Nothing catches an ordinary exception, so the runtime calls the terminate handler without unwinding the stack, and no
// destructor gets to wait in a collective call for ranks that know nothing of the error. This holds on every thread.
#pragma once

namespace throng {

/// Collective over the world. From then on an uncaught exception prints its cause and ends every rank: once and plainly
/// if all ranks met it, and otherwise with the rank, host, step and phase.
void install_failure_handler();

}  // namespace throng
