# Describes Debian unstable's Kokkos once .ci/kokkos5.sh has unpacked it. Its own CMake files name paths under /usr.
get_filename_component(prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
file(STRINGS "${prefix}/include/KokkosCore_config.h" Kokkos_VERSION REGEX "define KOKKOS_VERSION_(MAJOR|MINOR) ")
list(TRANSFORM Kokkos_VERSION REPLACE "[^0-9]" "")
list(JOIN Kokkos_VERSION . Kokkos_VERSION)
set(Kokkos_DEVICES OPENMP)

add_library(Kokkos::kokkos SHARED IMPORTED)
set_target_properties(Kokkos::kokkos PROPERTIES
  IMPORTED_LOCATION "${prefix}/lib/libkokkoscore.so"
  INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include"
  INTERFACE_COMPILE_OPTIONS -fopenmp
  # What the library needs of its newer C library is there when the program starts.
  INTERFACE_LINK_OPTIONS "-fopenmp;LINKER:--allow-shlib-undefined")
