// Signals as requests to stop at the next convenient point: SIGUSR1, SIGTERM, SIGINT, SIGHUP, and the SIGPIPE of a log
// whose reader has gone.
#pragma once

namespace throng {

/// From now on they are only noted. A second SIGINT ends the process, and a signal that it was started to ignore, as
/// under nohup, stays ignored.
void catch_stop_signals();

/// They end the process again, at once if one has been noted.
void release_stop_signals();

/// The name of the signal that this process has received since the last call, or null.
const char* take_stop_signal();

}  // namespace throng
