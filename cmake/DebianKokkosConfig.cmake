# Describes Debian's libtrilinos-kokkos-dev once ./run has unpacked it outside /usr.
get_filename_component(_kokkos_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(Kokkos_VERSION 3.4.1)
set(Kokkos_DEVICES SERIAL)
if(NOT TARGET Kokkos::kokkos)
  add_library(Kokkos::kokkos SHARED IMPORTED)
  set_target_properties(Kokkos::kokkos PROPERTIES
    IMPORTED_LOCATION "${_kokkos_prefix}/lib/libtrilinos_kokkoscore.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_kokkos_prefix}/include"
    INTERFACE_LINK_LIBRARIES "${CMAKE_DL_LIBS}")
endif()
