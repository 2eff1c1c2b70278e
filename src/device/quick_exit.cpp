#include "device/quick_exit.hpp"

#include <cstdio>
#include <cstdlib>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace throng {
namespace {

void leave(int status, void* /*argument*/) {
#ifdef KMP_VERSION_MAJOR
  omp_pause_resource_all(omp_pause_hard);  // LLVM's OpenMP would otherwise leave its file in /dev/shm
#endif
  std::fflush(nullptr);
  std::_Exit(status);
}

}  // namespace

void skip_library_destructors_at_exit() {
  const char* preloaded = std::getenv("LD_PRELOAD");
  // Handlers run in reverse order, so this one comes after all later ones and before the libraries'.
  if (preloaded == nullptr || *preloaded == '\0') on_exit(leave, nullptr);
}

}  // namespace throng
