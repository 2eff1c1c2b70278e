#include "device/processor.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace throng {

bool has_matrix_units() {
#ifdef __x86_64__
  static const bool has_amx = [] {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    constexpr unsigned kAmxTile = 1U << 24;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & kAmxTile) != 0;
  }();
  return has_amx;
#else
  return true;
#endif
}

}  // namespace throng
