// SIGUSR1 and SIGTERM, as requests to stop at the next convenient point.
#pragma once

namespace throng {

/// From now on the two signals are only noted.
void catch_stop_signals();

/// They end the process again, at once if one has been noted.
void release_stop_signals();

/// The name of the signal that this process has received since the last call, or null.
const char* take_stop_signal();

}  // namespace throng
