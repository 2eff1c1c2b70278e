// Ends the process without taking LibTorch apart. It unregisters its thousands of operators one by one, which is about
// a quarter of the time of a short command.
#pragma once

namespace throng {

/// Call it early in main. Exit handlers and static objects that come later, such as CUDA's and HDF5's, are still dealt
/// with at exit, and files are flushed. The destructors of what was loaded before main are skipped, unless something is
/// preloaded: profilers and tracers come that way, and write their results last. For a leak checker or a coverage count
/// that is linked in, set LD_PRELOAD=libm.so.6.
void skip_library_destructors_at_exit();

}  // namespace throng
